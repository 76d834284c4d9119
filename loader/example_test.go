package loader_test

import (
	"context"
	"embed"
	"encoding/binary"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/sluice/sluice/loader"
)

func Example() {
	checkpoint, err := loader.Open(context.Background(), "testdata/sharded", loader.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = checkpoint.Close() }()

	fmt.Println(checkpoint.Config()["model_type"], "with", len(checkpoint.Tensors()), "tensors")
	tensor, _ := checkpoint.Tensor("embed")
	fmt.Println(tensor.Name, tensor.Type, tensor.Shape, tensor.Bytes)
	// Output:
	// llama with 10 tensors
	// embed BF16 [203 72] 29232
}

//go:embed testdata/single
var embedded embed.FS

func ExampleOpen_fromAnFS() {
	checkpoint, err := loader.Open(context.Background(), "testdata/single", loader.Options{FS: embedded})
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = checkpoint.Close() }()

	fmt.Println(checkpoint.Hash(context.Background()))
	// Output: 595a9f7730826ea2c11a2245184e1cc6 <nil>
}

func ExampleCheckpoint_Reader() {
	ctx := context.Background()
	checkpoint, err := loader.Open(ctx, "testdata/single", loader.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = checkpoint.Close() }()

	reader, err := checkpoint.Reader(ctx, "ones")
	if err != nil {
		log.Panic(err)
	}
	values := make([]uint16, 3) // This tensor is BF16, in which 1 is 3f80.
	if err := binary.Read(reader, binary.LittleEndian, values); err != nil {
		log.Panic(err)
	}
	fmt.Printf("%x\n", values)
	// Output: [3f80 3f80 3f80]
}

func ExampleCheckpoint_Fetch() {
	ctx := context.Background()
	checkpoint, err := loader.Open(ctx, "testdata/version1.pack", loader.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = checkpoint.Close() }()

	// Locate the tensor's second row, and fetch only that.
	tensor, _ := checkpoint.Tensor("embed")
	rowBytes := tensor.Bytes / int64(tensor.Shape[0])
	extent := checkpoint.Extent(tensor, rowBytes, rowBytes)
	data, err := checkpoint.Fetch(ctx, extent, loader.NewBuffer(extent.Size+extent.Staging()))
	if err != nil {
		log.Panic(err)
	}
	fmt.Printf("packed: %v; the row begins %x\n", extent.Packed, data[:4])
	// Output: packed: true; the row begins 05bd34bc
}

func ExamplePack() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	checkpoint, err := loader.Open(ctx, "testdata/sharded", loader.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = checkpoint.Close() }()

	path := filepath.Join(dir, "model.pack")
	if err := loader.Pack(ctx, checkpoint, []string{"embed"}, path, nil); err != nil {
		log.Panic(err)
	}
	pack, err := loader.Open(ctx, path, loader.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = pack.Close() }()
	fmt.Println("a pack of", pack.Name(), "that begins with", pack.Tensors()[0].Name)
	// Output: a pack of testdata/sharded that begins with embed
}
