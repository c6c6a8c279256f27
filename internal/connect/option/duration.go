package option

import (
	"errors"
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
