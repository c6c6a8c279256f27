package pdu

// Functions of a Task Management Request (RFC 7143, 11.5.1).
const (
	FunctionAbortTask    = 1
	FunctionAbortTaskSet = 2
	FunctionClearTaskSet = 4
	FunctionLUNReset     = 5
)

// Outcomes of a Task Management Response (RFC 7143, 11.6.1).
const (
	FunctionComplete     = 0
	FunctionNoTask       = 1
	FunctionNoLUN        = 2
	FunctionNotSupported = 5
)

// Reasons of a Reject (RFC 7143, 11.17.1).
const (
	RejectDataDigest    = 2
	RejectProtocolError = 4
	RejectNotSupported  = 5
	RejectImmediate     = 6
	RejectTaskInUse     = 7
	RejectInvalidField  = 9
)

// Events of an Asynchronous Message (RFC 7143, 11.9.1).
const (
	AsyncSCSI           = 0
	AsyncLogout         = 1
	AsyncDropConnection = 2
	AsyncDropSession    = 3
	AsyncNegotiate      = 4
)

// AsyncEvent returns the event of an Asynchronous Message.
func (h *Header) AsyncEvent() uint8 { return h[36] }
