package term

import (
	"errors"
	"time"
)

// PositiveDuration is a flag.
type PositiveDuration time.Duration

// Set implements pflag.Value.
func (p *PositiveDuration) Set(text string) error {
	d, err := time.ParseDuration(text)
	if err != nil || d <= 0 {
		return errors.New("expected a positive duration such as 90s")
	}
	*p = PositiveDuration(d)
	return nil
}

func (p *PositiveDuration) String() string {
	if *p == 0 {
		return ""
	}
	return Seconds(*p).String()
}

// Type implements pflag.Value.
func (*PositiveDuration) Type() string { return "DURATION" }
