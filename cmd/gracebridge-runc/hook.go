package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"gracebridge/grace"
	"gracebridge/internal/bridge"
	"gracebridge/internal/config"
	"gracebridge/internal/node/systemd"
	"gracebridge/internal/safefile"
	"gracebridge/oci"
)

const (
	// hookTimeout is how long a container's start can be held up.
	hookTimeout   = 5 * time.Second
	reloadTimeout = 2 * time.Minute
)

// hook never fails and never takes long, since either would fail the container.
func hook(paths config.Paths, args []string) {
	step, timeout := applyState, hookTimeout
	if len(args) == 2 && args[0] == "repair" {
		step, timeout = func(paths config.Paths) error { return repair(context.Background(), paths, args[1]) }, reloadTimeout
	}
	// Nothing else may block this exit, not even a log.
	time.AfterFunc(timeout, func() { os.Exit(0) })
	defer survivePanic(hookWarn)
	if err := step(paths); err != nil {
		hookWarn(err)
	}
}

func applyState(paths config.Paths) error {
	var state specs.State
	text, err := safefile.ReadAll(os.Stdin, maxSpecSize)
	if err == nil {
		err = json.Unmarshal(text, &state)
	}
	if err != nil {
		return fmt.Errorf("read the container's state: %w", err)
	}
	container, inPod := oci.ReadContainer(state.Annotations)
	if !inPod {
		return nil
	}
	id, err := grace.ParseID(state.ID)
	if err != nil {
		return err
	}
	dropIns, unit := bridge.DropIns{Dir: paths.RuntimeUnits()}, container.Runtime.Scope(id)
	if state.Status == specs.StateStopped {
		return dropIns.Remove(unit)
	}

	c, bad := config.File{Paths: paths}.LoadOrFallBack()
	if err := errors.Join(bad, container.Warning); err != nil {
		hookWarn(err)
	}
	target := bridge.Target{Unit: unit, Want: container.Settings(c.Policy())}
	if err := errors.Join(dropIns.WritePrefix(c.Policy()), dropIns.Write(unit, target.Want)); err != nil {
		return err
	}
	if !c.MayReloadLive(paths) {
		return nil
	}

	// The rest waits for systemd, which may be busy with an earlier container's
	// reload, so it goes on without the container.
	argument, err := json.Marshal(target)
	if err != nil {
		return err
	}
	child := exec.Command("/proc/self/exe", "hook", "repair", string(argument))
	child.Args[0], child.Dir, child.SysProcAttr = os.Args[0], "/", &syscall.SysProcAttr{Setsid: true}
	return child.Start()
}

func repair(ctx context.Context, paths config.Paths, argument string) error {
	var target bridge.Target
	if err := json.Unmarshal([]byte(argument), &target); err != nil {
		return err
	}
	connection, err := systemd.Connect(ctx, paths.Root)
	if err != nil {
		return err
	}
	defer connection.Close()
	manager := bridge.Manager{Manager: connection}
	result, err := bridge.DropIns{Dir: paths.RuntimeUnits()}.Repair(ctx, manager, []bridge.Target{target})
	switch {
	case err != nil:
		return err
	case len(result.States) == 0:
		// Mkdir succeeds once a boot.
		if os.MkdirAll(paths.RunDir(), 0o755) == nil && os.Mkdir(filepath.Join(paths.RunDir(), "said-no-scope"), 0o755) == nil {
			return fmt.Errorf("there is no %s: with the cgroupfs driver or a VM runtime, only the drain protects a container", target.Unit)
		}
	case !result.Urgent.IsZero():
		_, err = bridge.Reloader{Dir: paths.RunDir()}.Reload(ctx, manager, result.Urgent)
	}
	return err
}
