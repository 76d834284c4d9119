package cpu_test

import (
	"fmt"
	"log"

	"github.com/sluice/sluice/execute/cpu"
)

func ExampleNew() {
	device, err := cpu.New("auto", 0)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(device.Traits().Name)
	// Output: cpu
}
