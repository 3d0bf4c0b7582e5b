package term

import (
	"fmt"
	"unicode/utf8"
)

// MaxReason is in bytes. A reason goes on every pod of a node.
const MaxReason = 256

// Reason is an operator's own words on why a node goes down. It is also a flag.
type Reason string

// Set implements pflag.Value.
func (r *Reason) Set(text string) error {
	if len(text) > MaxReason || !utf8.ValidString(text) {
		return fmt.Errorf("expected at most %d bytes of UTF-8 text", MaxReason)
	}
	*r = Reason(text)
	return nil
}

func (r *Reason) String() string { return string(*r) }

// Type implements pflag.Value.
func (*Reason) Type() string { return "TEXT" }
