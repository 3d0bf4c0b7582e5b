package grace

import (
	"fmt"
	"slices"
	"strings"
)

// Unit is the name of a systemd unit. Text from outside goes through ParseUnit.
type Unit string

// The units that scopes are ordered against.
const (
	BusUnit     Unit = "dbus.service"
	DrainUnit   Unit = "gracebridge-drain.service"
	KubeletUnit Unit = "kubelet.service"
)

// ParseUnit accepts the unit names that need no quoting in a unit file or an
// annotation. That leaves out names with a backslash, and bare templates.
func ParseUnit(name string) (Unit, error) {
	const (
		maxLength = 255
		allowed   = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789:_.@-"
	)
	kinds := []string{"service", "socket", "target", "mount", "automount", "swap", "device", "path", "timer", "slice", "scope"}

	dot := strings.LastIndexByte(name, '.')
	if dot < 1 || len(name) > maxLength || strings.Trim(name, allowed) != "" ||
		name[0] == '@' || name[dot-1] == '@' || !slices.Contains(kinds, name[dot+1:]) {
		return "", fmt.Errorf("%.64q is not a unit name", name)
	}
	return Unit(name), nil
}

// ID is the ID of a container or a sandbox, checked to be safe in a unit name
// and a path.
type ID struct{ hex string }

// ParseID accepts lower-case hexadecimal.
func ParseID(text string) (ID, error) {
	const maxLength = 128
	if text == "" || len(text) > maxLength || strings.Trim(text, "0123456789abcdef") != "" {
		return ID{}, fmt.Errorf("%.64q is not a hexadecimal ID", text)
	}
	return ID{text}, nil
}

func (id ID) String() string { return id.hex }

// Runtime is a family of container runtimes that name their scopes alike.
type Runtime int

// The runtimes whose scopes are known.
const (
	Containerd Runtime = iota
	CRIO
)

// RuntimeNamed maps the name that a runtime gives itself in the CRI or NRI.
func RuntimeNamed(name string) Runtime {
	if name == "cri-o" {
		return CRIO
	}
	return Containerd
}

// Unit is the runtime's service as upstream ships it.
func (r Runtime) Unit() Unit {
	if r == CRIO {
		return "crio.service"
	}
	return "containerd.service"
}

// ScopePrefix is what the names of the runtime's scopes begin with.
func (r Runtime) ScopePrefix() string {
	if r == CRIO {
		return "crio-"
	}
	return "cri-containerd-"
}

// Scope names the scope of a container or a sandbox.
func (r Runtime) Scope(id ID) Unit {
	return Unit(r.ScopePrefix() + id.hex + ".scope")
}

// ParseScope is the inverse of Runtime.Scope. It rejects every other unit,
// including the scopes of CRI-O's conmon.
func ParseScope(name string) (Runtime, ID, bool) {
	for _, r := range []Runtime{Containerd, CRIO} {
		id, err := ParseID(strings.TrimSuffix(strings.TrimPrefix(name, r.ScopePrefix()), ".scope"))
		if err == nil && string(r.Scope(id)) == name {
			return r, id, true
		}
	}
	return 0, ID{}, false
}
