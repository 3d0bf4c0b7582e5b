package config

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"gracebridge/grace"
)

// setter is a value that reads itself. Its error begins with "expected".
// Those that are flags too have the other methods of a pflag.Value.
type setter interface{ Set(text string) error }

// Socket is the path of a Unix socket, written unix:///path or /path.
type Socket string

// Set reads either spelling.
func (s *Socket) Set(text string) error {
	const maxLength = 107 // sun_path, less its terminator
	path := filepath.Clean(strings.TrimPrefix(text, "unix://"))
	if !filepath.IsAbs(path) || len(path) > maxLength {
		return fmt.Errorf("expected unix:///path or /path, with a path of at most %d bytes", maxLength)
	}
	*s = Socket(path)
	return nil
}

func (s *Socket) String() string { return string(*s) }

// Type names the value in a command's help.
func (*Socket) Type() string { return "URL" }

// isOff also takes false, which is what Helm makes of off.
func isOff(text string) bool { return text == "off" || text == "false" }

// Listener is the proxy's Socket, or empty for none.
type Listener Socket

// Set also takes off.
func (l *Listener) Set(text string) error {
	*l = ""
	if isOff(text) {
		return nil
	}
	return (*Socket)(l).Set(text)
}

func (l *Listener) String() string { return string(*l) }

// Type names the value in a command's help.
func (*Listener) Type() string { return "URL" }

// Path is an absolute path on the node.
type Path string

// Set refuses a relative path: our processes do not share a working directory.
func (p *Path) Set(text string) error {
	if !filepath.IsAbs(text) {
		return errors.New("expected an absolute path")
	}
	*p = Path(filepath.Clean(text))
	return nil
}

func (p *Path) String() string { return string(*p) }

// Type names the value in a command's help.
func (*Path) Type() string { return "DIR" }

// Address is host:port, or empty for none.
type Address string

// Set takes as its host an IP address, localhost, or none for all.
func (a *Address) Set(text string) error {
	*a = ""
	if isOff(text) {
		return nil
	}
	if _, err := netip.ParseAddrPort(text); err != nil && !regexp.MustCompile(`^(localhost)?:[0-9]{1,5}$`).MatchString(text) {
		return errors.New("expected an address such as 127.0.0.1:9837 or :9837, or off")
	}
	*a = Address(text)
	return nil
}

func (a *Address) String() string { return string(*a) }

// Type names the value in a command's help.
func (*Address) Type() string { return "HOST:PORT" }

// FieldNumber is the number of a protobuf field, or zero for none.
type FieldNumber int32

// Set accepts the numbers that protobuf does.
func (f *FieldNumber) Set(text string) error {
	n, err := strconv.ParseUint(text, 10, 29)
	if err != nil {
		return errors.New("expected a protobuf field number, or 0 for none")
	}
	*f = FieldNumber(n)
	return nil
}

// LastCall is how long a container's other processes get between SIGTERM and the kill.
// Zero turns the last call off.
type LastCall time.Duration

// Set also takes off.
func (l *LastCall) Set(text string) error {
	if isOff(text) {
		text = "0s"
	}
	d, err := parseDuration(text)
	if err != nil {
		return fmt.Errorf("%w, or off", err)
	}
	*l = LastCall(d)
	return nil
}

// LogFormat is text or json.
type LogFormat string

// Set accepts the known formats.
func (f *LogFormat) Set(text string) error { return oneOf(f, text, "text", "json") }

func (f *LogFormat) String() string { return string(*f) }

// Type names the value in a command's help.
func (*LogFormat) Type() string { return "text|json" }

// LogLevel is the name of a logrus level.
type LogLevel string

// Set accepts the levels that are logged at.
func (l *LogLevel) Set(text string) error { return oneOf(l, text, "debug", "info", "warn", "error") }

func (l *LogLevel) String() string { return string(*l) }

// Type names the value in a command's help.
func (*LogLevel) Type() string { return "LEVEL" }

// oneOf ignores case, since nobody remembers whether it is powerOff or poweroff.
func oneOf[T ~string](target *T, text string, choices ...string) error {
	i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, text) })
	if i < 0 {
		return fmt.Errorf("expected one of %s", strings.Join(choices, ", "))
	}
	*target = T(choices[i])
	return nil
}

func parseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	switch {
	case err != nil:
		return 0, errors.New("expected a duration such as 90s, 5m or 720h")
	case d < 0:
		return 0, errors.New("expected a duration that is not negative")
	case d > 0 && d < time.Millisecond:
		// It could round down to a timeout of zero, which means something else.
		return 0, errors.New("expected a duration of at least 1ms")
	}
	return d, nil
}

func parseUnit(text string) (grace.Unit, error) {
	unit, err := grace.ParseUnit(text)
	if err != nil {
		return "", errors.New("expected a systemd unit name such as containerd.service")
	}
	return unit, nil
}
