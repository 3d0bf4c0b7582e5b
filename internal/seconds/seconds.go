// Package seconds has the one form that durations take in our JSON.
package seconds

import (
	"encoding/json"
	"math"
	"strings"
	"time"
)

// Duration is a number of seconds in JSON, to the millisecond.
type Duration time.Duration

// MarshalJSON implements json.Marshaler.
func (d Duration) MarshalJSON() ([]byte, error) {
	return json.Marshal(float64(time.Duration(d).Milliseconds()) / 1000)
}

// UnmarshalJSON implements json.Unmarshaler.
func (d *Duration) UnmarshalJSON(text []byte) error {
	var seconds float64
	err := json.Unmarshal(text, &seconds)
	*d = Duration(min(math.Round(seconds*1000), math.MaxInt64/1e6-1)) * Duration(time.Millisecond)
	return err
}

// String is for people: 1m28s, 25m, 3.2s.
func (d Duration) String() string {
	text := time.Duration(d).Round(100 * time.Millisecond).String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	return strings.Replace(text, "h0m", "h", 1)
}
