package crc

import "sync"

// poly is the generator without its x^16 term.
const poly = 0x8BB7

// tables returns t, where t[n][b] is the CRC of byte b followed by n zero bytes.
var tables = sync.OnceValue(func() *[16][256]uint16 {
	t := new([16][256]uint16)
	for b := range 256 {
		crc := uint16(b) << 8
		for n := range t {
			for range 8 {
				crc = crc<<1 ^ crc>>15*poly
			}
			t[n][b] = crc
		}
	}
	return t
})

// updateTable continues crc over b, 16 bytes a step. Only two of a step's
// look-ups wait for the step before.
func updateTable(crc uint16, b []byte) uint16 {
	t := tables()
	for ; len(b) >= 16; b = b[16:] {
		rest := t[13][b[2]] ^ t[12][b[3]] ^ t[11][b[4]] ^ t[10][b[5]] ^ t[9][b[6]] ^
			t[8][b[7]] ^ t[7][b[8]] ^ t[6][b[9]] ^ t[5][b[10]] ^ t[4][b[11]] ^
			t[3][b[12]] ^ t[2][b[13]] ^ t[1][b[14]] ^ t[0][b[15]]
		crc = rest ^ t[15][b[0]^byte(crc>>8)] ^ t[14][b[1]^byte(crc)]
	}
	for _, c := range b {
		crc = crc<<8 ^ t[0][c^byte(crc>>8)]
	}
	return crc
}

// zeroTables returns t, where t[n][i][b] is what byte i of a CRC, if it is b,
// has become after n+1 chunks of zeros.
var zeroTables = sync.OnceValue(func() *[maxBlock / chunk][2][256]uint16 {
	t := new([maxBlock / chunk][2][256]uint16)
	var zeros [chunk]byte
	for i := range 2 {
		for b := range 256 {
			crc := uint16(b) << (8 * i)
			for n := range t {
				crc = updateTable(crc, zeros[:])
				t[n][i][b] = crc
			}
		}
	}
	return t
})

// appendZeros continues crc over a block of that many zero bytes.
func appendZeros(crc uint16, size int) uint16 {
	t := &zeroTables()[size/chunk-1]
	return t[0][byte(crc)] ^ t[1][crc>>8]
}
