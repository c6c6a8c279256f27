package udev

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"
)

// The widths of the fields in INQUIRY data.
const vendorWidth, productWidth = 8, 16

// Properties returns what the rules import: the links, and what udev's scsi_id and
// path_id say of a SCSI disk. No value has a space, a quote, a slash or a control
// character, since other rules put them into links and command lines.
func (n Names) Properties() string {
	var lines strings.Builder
	set := func(key, value string) {
		if value != "" {
			fmt.Fprintf(&lines, "%s=%s\n", key, value)
		}
	}
	set("ISERCTL_PATH", n.Path)
	set("ISERCTL_ADAPTER_PATH", n.AdapterPath)
	set("ISERCTL_ID", n.ID)
	set("ISERCTL_WWN", n.WWN)

	path := cmp.Or(n.AdapterPath, n.Path)
	set("ID_PATH", path)
	set("ID_PATH_TAG", strings.Trim(notInTags.ReplaceAllString(path, "_"), "_"))
	set("ID_SCSI", "1")
	set("ID_BUS", "scsi")
	set("ID_TYPE", "disk")

	vendor, product := padded(n.lun.Vendor, vendorWidth), padded(n.lun.Product, productWidth)
	set("ID_VENDOR", word(vendor))
	set("ID_VENDOR_ENC", fileName(vendor))
	set("ID_MODEL", word(product))
	set("ID_MODEL_ENC", fileName(product))
	set("ID_REVISION", word(unescape(n.lun.Revision)))

	serial := unescape(n.lun.Serial)
	set("ID_SCSI_SERIAL", fileName(serial))
	kind, value, _ := strings.Cut(unescape(n.lun.Identity), ".")
	prefix := designatorTypes[kind]
	if prefix == "" { // scsi_id knows no other designator, and falls back on the serial number
		prefix, value = "S"+vendor+product, serial
	}
	if value != "" {
		set("ID_SERIAL", word(prefix+value))
		set("ID_SERIAL_SHORT", word(value))
	}
	if kind == "naa" {
		const wwnDigits = 16
		set("ID_WWN", word("0x"+value[:min(len(value), wwnDigits)]))
		set("ID_WWN_WITH_EXTENSION", word("0x"+value))
		if len(value) > wwnDigits {
			set("ID_WWN_VENDOR_EXTENSION", word("0x"+value[wwnDigits:]))
		}
	}
	return lines.String()
}

var (
	designatorTypes = map[string]string{"t10": "1", "eui": "2", "naa": "3"}

	notInTags = regexp.MustCompile(`[^A-Za-z0-9-]+`)
	escaped   = regexp.MustCompile(`\\x[0-9a-f]{2}`)
)

// unescape returns the bytes of one of lun.Info's strings.
func unescape(text string) string {
	return escaped.ReplaceAllStringFunc(text, func(escape string) string {
		c, _ := hex.DecodeString(escape[len(`\x`):]) // the pattern has checked it
		return string(c)
	})
}

// padded returns a field of INQUIRY data as the target sent it, unless it is blank.
func padded(text string, width int) string {
	if text = unescape(text); text == "" {
		return ""
	}
	return text + strings.Repeat(" ", max(width-len(text), 0))
}

// word is scsi_id's form of a text: trimmed, with one _ for each run of spaces and for each odd byte.
func word(text string) string {
	isSpace := func(r rune) bool { return strings.ContainsRune(" \t\n\v\f\r", r) }
	b := []byte(strings.Join(strings.FieldsFunc(text, isSpace), "_"))
	for i, c := range b {
		if !isPlain(c) {
			b[i] = '_'
		}
	}
	return string(b)
}
