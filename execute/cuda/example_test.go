package cuda_test

import (
	"fmt"
	"log"

	"github.com/sluice/sluice/execute/cpu"
	"github.com/sluice/sluice/execute/cuda"
)

// This takes the GPU if there is one, and otherwise the CPU.
func ExampleOpen() {
	device, err := cuda.Open()
	if err != nil {
		log.Print(err)
		device, err = cpu.New("auto", 0)
	}
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(device.Traits().Name)
}
