package loginkeys

// InlineWrite is the one private key (RFC 7143, 13.22). Its result is the longest write,
// in wire bytes, that may travel whole in its command over iSER. That holds whatever
// ImmediateData says, and also with tuples and behind an AHS.
const InlineWrite = "X-io.github.iserctl.InlineWriteLength"

// OurStatSN spells "iser", and is the StatSN of our target's first Login Response over
// iSER. Only a target that begins with it is offered InlineWrite, because the Linux target
// logs an error for each key that it does not know. The number is a target's own choice
// (RFC 7143, 11.13.4), so no other initiator can tell it from that target's random one.
const OurStatSN = 0x69736572
