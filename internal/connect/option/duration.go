package option

import (
	"errors"
	"fmt"
	"regexp"
	"time"
)

var bareNumber = regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)$`)

// ParseDuration is time.ParseDuration, but a number without a unit is seconds, as in open-iscsi.
// Its error does not quote text.
func ParseDuration(text string) (time.Duration, error) {
	if bareNumber.MatchString(text) {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	if err != nil {
		return 0, errors.New("must be seconds, or a time with its unit such as 500ms or 2m")
	}
	return d, nil
}

const off = "off"

// ParseDuration is the function of that name for a value of the option, which may be "off".
func (o *Option) ParseDuration(text string) (time.Duration, error) {
	if o.Off != 0 && text == off {
		return o.Off, nil
	}
	d, err := ParseDuration(text)
	if err != nil && o.Off != 0 {
		err = fmt.Errorf("%w, or %s", err, off)
	}
	return d, err
}

// FormatDuration is the reverse.
func (o *Option) FormatDuration(d time.Duration) string {
	if o.Off != 0 && d == o.Off {
		return off
	}
	return d.String()
}
