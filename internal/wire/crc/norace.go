//go:build !race

package crc

func raceRead([]byte, int, int, int)  {}
func raceWrite([]byte, int, int, int) {}
