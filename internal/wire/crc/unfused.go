//go:build !amd64

package crc

func (kernel) fuses() bool { return false }

func (kernel) plainVector(bool, uint32, *byte, *byte, int) uint32 { panic("crc: no fused code") }

func (kernel) runVector(bool, uint32, *Run, *byte) (uint32, int, uint64) { panic("crc: no fused code") }
