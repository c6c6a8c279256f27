//go:build !amd64 && !arm64

package crc

func supported() []kernel { return []kernel{portable} }

func (kernel) sumVector(*uint16, int, int, *byte, int) { panic("crc: no vector code") }

func (kernel) copyVector(*uint16, int, int, *byte, int, *byte, int) { panic("crc: no vector code") }
