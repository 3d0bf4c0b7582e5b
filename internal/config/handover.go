package config

import (
	"errors"
	"regexp"
	"strings"
)

// HandOver says at which drains the pods that can move are sent to other nodes.
type HandOver string

// The choices. AtPowerOff also covers a halt.
const (
	AtPowerOff HandOver = "powerOff"
	Always     HandOver = "always"
	Never      HandOver = "never"
)

// Set accepts the known choices.
func (h *HandOver) Set(text string) error {
	return oneOf(h, text, string(AtPowerOff), string(Always), string(Never))
}

// Applies reports whether a drain hands pods over, given whether the node then stays off.
func (h HandOver) Applies(staysOff bool) bool { return h == Always || h == AtPowerOff && staysOff }

// Kind is the kind of a pod's controller, with its API group after a dot, as in
// ReplicaSet.apps. In the configuration the group may be left out, and then any matches.
type Kind string

// Set refuses a resource's name, such as statefulsets, which would never match.
func (k *Kind) Set(text string) error {
	if !regexp.MustCompile(`^[A-Z][A-Za-z0-9]*(\.[a-z0-9-]+)*$`).MatchString(text) {
		return errors.New("expected a kind such as CloneSet, or with its API group, CloneSet.apps.kruise.io")
	}
	*k = Kind(text)
	return nil
}

// Name returns the kind without its group.
func (k Kind) Name() string {
	name, _, _ := strings.Cut(string(k), ".")
	return name
}

// Matches reports whether a pod's controller is of this configured kind.
func (k Kind) Matches(controller Kind) bool { return k == controller || string(k) == controller.Name() }
