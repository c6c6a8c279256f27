package ublk

// The driver's interface, as in linux/ublk_cmd.h. Integers are in host order.

const (
	controlPath = "/dev/ublk-control"
	charPrefix  = "/dev/ublkc"
	diskPrefix  = "/dev/ublkb"

	sectorSize = 512 // whatever the block size
)

// Commands to the control device.
const (
	cmdGetInfo       = 0x80207502
	cmdAdd           = 0xc0207504
	cmdStart         = 0xc0207506
	cmdStop          = 0xc0207507
	cmdSetParams     = 0xc0207508
	cmdGetParams     = 0x80207509
	cmdStartRecovery = 0xc0207510
	cmdEndRecovery   = 0xc0207511
	cmdGetFeatures   = 0x80207513
	cmdDeleteAsync   = 0x80207514
	cmdUpdateSize    = 0xc0207515
)

// Commands to a device's character device.
const (
	cmdFetch          = 0xc0107520
	cmdCommitAndFetch = 0xc0107521
)

// features are the UBLK_F_ bits.
type features uint64

const (
	featureRecovery   features = 1 << 3
	featureReissue    features = 1 << 4
	featureUserCopy   features = 1 << 7
	featureUpdateSize features = 1 << 10
	featureIntegrity  features = 1 << 16
	featureSafeStop   features = 1 << 17

	neededFeatures = featureRecovery | featureReissue | featureUserCopy
)

func (f features) has(all features) bool { return f&all == all }

// recoversAtClose reports whether the driver takes a server's requests back and resets
// its queues when the character device is closed. That came before featureUpdateSize.
func (f features) recoversAtClose() bool { return f.has(featureUpdateSize) }

// scansLater reports whether the driver reads the partition table after cmdStart has
// returned. That came before featureSafeStop, which every later device has.
func (f features) scansLater() bool { return f.has(featureSafeStop) }

// The states of a device.
const (
	stateDead     = 0 // it has no disk
	stateQuiesced = 2 // it waits for a new server
)

// anyNumber has the driver pick a device's number.
const anyNumber = ^uint32(0)

// deviceInfo is struct ublksrv_ctrl_dev_info.
type deviceInfo struct {
	Queues, Depth, State uint16
	_                    uint16
	MaxRequest, Number   uint32
	_                    [2]uint32
	Features             features
	Mark                 uint64 // the server's own
	_                    [3]uint64
}

// controlCommand is struct ublksrv_ctrl_cmd.
type controlCommand struct {
	Number        uint32
	Queue, Len    uint16
	Address, Data uint64
	_             uint64
}

// params is struct ublk_params.
type params struct {
	Len, Types uint32

	Attributes                                              uint32
	LogicalShift, PhysicalShift, OptimalShift, MinimumShift uint8
	MaxSectors                                              uint32
	_                                                       uint32
	Sectors                                                 uint64
	_                                                       uint64

	Discard   discardParams
	_         [76]byte // device numbers, zones, alignment and segments
	Integrity integrityParams
}

type discardParams struct {
	Alignment, Granularity     uint32
	MaxSectors, MaxZeroSectors uint32
	MaxSegments                uint16
	_                          uint16
}

type integrityParams struct {
	Flags                                                    uint32
	_                                                        uint16
	IntervalShift, MetadataSize, PIOffset, Checksum, TagSize uint8
	_                                                        [5]byte
}

// The values of params.
const (
	typeBasic     = 1 << 0
	typeDiscard   = 1 << 1
	typeIntegrity = 1 << 6

	attributeReadOnly      = 1 << 0
	attributeVolatileCache = 1 << 2
	attributeFUA           = 1 << 3

	integrityCapable = 1 << 0
	integrityRefTag  = 1 << 1
	checksumCRC16    = 2
)

// A descriptor (struct ublksrv_io_desc) holds the request of one tag.
const (
	descriptorLen = 24
	maxDepth      = 4096 // each queue's descriptors have room for that many

	opRead        = 0
	opWrite       = 1
	opFlush       = 2
	opDiscard     = 3
	opWriteZeroes = 5

	flagFUA       = 1 << 13
	flagNoUnmap   = 1 << 15
	flagIntegrity = 1 << 18
)

// dataOffset is where the character device has the data of a request.
func dataOffset(queue, tag uint16) int64 { return 0x80000000 + int64(queue)<<41 + int64(tag)<<25 }

// tuplesBit turns a dataOffset into that of the tuples.
const tuplesBit = 1 << 62
