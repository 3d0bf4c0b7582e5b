package term

import (
	"encoding/json"
	"math"
	"strings"
	"time"
)

// Seconds is a duration that JSON shows as a number of seconds, to the millisecond.
type Seconds time.Duration

// MarshalJSON implements json.Marshaler.
func (d Seconds) MarshalJSON() ([]byte, error) {
	return json.Marshal(float64(time.Duration(d).Milliseconds()) / 1000)
}

// UnmarshalJSON implements json.Unmarshaler.
func (d *Seconds) UnmarshalJSON(text []byte) error {
	var seconds float64
	err := json.Unmarshal(text, &seconds)
	*d = Seconds(min(math.Round(seconds*1000), math.MaxInt64/1e6-1)) * Seconds(time.Millisecond)
	return err
}

// String returns a short form, such as 1m28s, 25m, 3.2s.
func (d Seconds) String() string {
	text := time.Duration(d).Round(100 * time.Millisecond).String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	return strings.Replace(text, "h0m", "h", 1)
}
