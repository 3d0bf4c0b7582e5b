package bridge

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/opencontainers/runtime-spec/specs-go"

	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/node/host/systemd"
	"gracebridge/oci"
)

// Hook is the work of the OCI hook on one node.
type Hook struct {
	Paths config.Paths
	// Warn receives the problems that do not keep the hook from going on.
	Warn func(error)
}

// Apply writes the drop-in of a container that is starting, or removes that of one
// that has stopped. It returns the scope to pass to Repair, or nil if there is none.
func (h Hook) Apply(state specs.State) (*Target, error) {
	container, inPod := oci.ReadContainer(state.Annotations)
	if !inPod {
		return nil, nil
	}
	id, err := grace.ParseID(state.ID)
	if err != nil {
		return nil, err
	}
	dropIns, scope := DropIns{Dir: h.Paths.RuntimeUnits()}, container.Runtime.Scope(id)
	if state.Status == specs.StateStopped {
		return nil, dropIns.Remove(scope)
	}

	c, bad := config.File{Paths: h.Paths}.LoadOrFallBack()
	if err := errors.Join(bad, container.Warning); err != nil {
		h.Warn(err)
	}
	target := &Target{Unit: scope, Want: container.Settings(c.Policy())}
	if err := errors.Join(dropIns.WritePrefix(c.Policy()), dropIns.Write(scope, target.Want)); err != nil || !MayReloadLive(c, h.Paths) {
		return nil, err
	}
	return target, nil
}

// Repair reloads systemd if the scope needs its drop-in before the next shutdown.
func (h Hook) Repair(ctx context.Context, target Target) error {
	connection, err := systemd.Connect(ctx, h.Paths.Root)
	if err != nil {
		return err
	}
	defer connection.Close()
	manager, runDir := Manager{Manager: connection}, h.Paths.RunDir()
	result, err := DropIns{Dir: h.Paths.RuntimeUnits()}.Repair(ctx, manager, []Target{target})
	switch {
	case err != nil:
		return err
	case len(result.States) == 0:
		// Mkdir succeeds only once in a boot, so this is logged once.
		if os.MkdirAll(runDir, 0o755) == nil && os.Mkdir(filepath.Join(runDir, "said-no-scope"), 0o755) == nil {
			return fmt.Errorf("there is no %s: with the cgroupfs driver or a VM runtime, only the drain protects a container", target.Unit)
		}
	case !result.Urgent.IsZero():
		_, err = Reloader{Dir: runDir}.Reload(ctx, manager, result.Urgent)
	}
	return err
}
