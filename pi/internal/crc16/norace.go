//go:build !race

package crc16

func raceRead([]byte, int, int, int)  {}
func raceWrite([]byte, int, int, int) {}
