package mem_test

import (
	"fmt"

	"github.com/iserctl/iserctl/mem"
)

func ExampleArena() {
	arena, err := mem.NewArena(64 << 10)
	if err != nil {
		panic(err)
	}
	defer arena.Close()

	first := arena.TryGet(48 << 10)
	fmt.Println("room for a second:", arena.TryGet(48<<10) != nil) // Get would wait
	arena.Put(first)

	second := arena.TryGet(48 << 10)
	defer arena.Put(second)
	fmt.Println("now it has", len(second), "bytes")
	// Output:
	// room for a second: false
	// now it has 49152 bytes
}
