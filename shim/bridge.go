// Package shim holds the proxy and the NRI plugin, which lie on the runtime's path. Nothing that
// goes wrong here fails a call: it is logged, and the container starts.
package shim

import (
	"github.com/sirupsen/logrus"

	"gracebridge/grace"
)

// DropIns stores settings for scopes whose runtime discards annotations.
type DropIns interface {
	Write(scope grace.Unit, settings grace.Settings) error
	Remove(scope grace.Unit) error
	// RemovePod removes the drop-ins of a sandbox and of its containers.
	RemovePod(sandbox grace.Unit) error
}

// Bridge holds the settings that the proxy and the NRI plugin share.
type Bridge struct {
	Policy grace.Policy
	// DropIns is nil to rely on annotations alone.
	DropIns DropIns
	Log     logrus.FieldLogger
}

type podName interface {
	GetNamespace() string
	GetName() string
}

func (b Bridge) warnPeriod(pod podName, warning error) {
	if warning != nil {
		b.Log.WithError(warning).WithField("pod", pod.GetNamespace()+"/"+pod.GetName()).Warn("Bad grace period")
	}
}

// containerSettings applies the rule to a container of the named sandbox.
func (b Bridge) containerSettings(runtime grace.Runtime, pod podName, sandboxID string, container, sandbox grace.Metadata) grace.Settings {
	period, warning := grace.OfContainer(container, sandbox)
	b.warnPeriod(pod, warning)
	// With an ID that is not valid, the container only loses its place before the sandbox.
	id, _ := grace.ParseID(sandboxID)
	return b.Policy.Settings(runtime, period, id)
}

func (b Bridge) writeDropIn(runtime grace.Runtime, id string, settings grace.Settings) {
	b.changeDropIn(runtime, id, func(d DropIns, scope grace.Unit) error { return d.Write(scope, settings) })
}

func (b Bridge) changeDropIn(runtime grace.Runtime, rawID string, change func(DropIns, grace.Unit) error) {
	if b.DropIns == nil {
		return
	}
	id, err := grace.ParseID(rawID)
	if err == nil {
		err = change(b.DropIns, runtime.Scope(id))
	}
	if err != nil {
		b.Log.WithError(err).Warn("Cannot update a scope's drop-in")
	}
}
