package ibv

// #cgo LDFLAGS: -ldl -lpthread
// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"unsafe"
)

// Folder is where the libraries are, if a test sets it before their first use.
var Folder string

var libraries = struct {
	sync.Mutex
	names  [3]string
	loaded [3]bool
}{names: [3]string{C.LIBRARY_VERBS: "libibverbs.so.1", C.LIBRARY_CM: "librdmacm.so.1", C.LIBRARY_MLX5: "libmlx5.so.1"}}

// Load loads libibverbs and librdmacm. It must succeed before any other call.
// A failure is not remembered, so installing them helps a running process.
func Load() error {
	if err := load(C.LIBRARY_VERBS); err != nil {
		return err
	}
	return load(C.LIBRARY_CM)
}

// LoadMLX5 loads libmlx5, for OpenForSignatures.
func LoadMLX5() error { return load(C.LIBRARY_MLX5) }

func load(library C.int) error {
	libraries.Lock()
	defer libraries.Unlock()
	if libraries.loaded[library] {
		return nil
	}
	// Some drivers take the context away when their adapter is removed. Without this,
	// nothing that was made on it could be freed (ibv_open_device(3)).
	if err := os.Setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1"); err != nil {
		return err
	}
	path := C.CString(filepath.Join(Folder, libraries.names[library]))
	defer C.free(unsafe.Pointer(path))
	if message := C.shim_load(library, path); message != nil {
		defer C.free(unsafe.Pointer(message))
		return errors.New(C.GoString(message))
	}
	libraries.loaded[library] = true
	return nil
}

// failed returns the error of a call that has failed, even if it set no errno.
func failed(call string, errno error) error {
	if errno == nil {
		errno = syscall.EIO
	}
	return fmt.Errorf("%s: %w", call, errno)
}

// check judges a call that returns 0, or else an errno, or -1 with errno set.
func check(call string, result C.int, errno error) error {
	switch {
	case result == 0:
		return nil
	case result > 0:
		return failed(call, syscall.Errno(result))
	}
	return failed(call, errno)
}

// allocate returns n zeroed items in C memory, where they may hold C pointers.
func allocate[T any](n int) []T {
	size := unsafe.Sizeof(*new(T)) * uintptr(n)
	memory := C.malloc(C.size_t(size))
	clear(unsafe.Slice((*byte)(memory), size))
	return unsafe.Slice((*T)(memory), n)
}
