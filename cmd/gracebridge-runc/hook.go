package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"gracebridge/internal/config"
	"gracebridge/internal/node/bridge"
	"gracebridge/internal/safefile"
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
		step, timeout = func(h bridge.Hook) error { return repair(h, args[1]) }, reloadTimeout
	}
	// Nothing else may block this exit, not even a log.
	time.AfterFunc(timeout, func() { os.Exit(0) })
	defer survivePanic(hookWarn)
	if err := step(bridge.Hook{Paths: paths, Warn: hookWarn}); err != nil {
		hookWarn(err)
	}
}

func applyState(h bridge.Hook) error {
	var state specs.State
	text, err := safefile.ReadAll(os.Stdin, maxSpecSize)
	if err == nil {
		err = json.Unmarshal(text, &state)
	}
	if err != nil {
		return fmt.Errorf("read the container's state: %w", err)
	}
	target, err := h.Apply(state)
	if target == nil {
		return err
	}

	// The repair waits for systemd, which may be busy with an earlier container's
	// reload. It runs in another process, so that this container can start meanwhile.
	argument, err := json.Marshal(target)
	if err != nil {
		return err
	}
	child := exec.Command("/proc/self/exe", "hook", "repair", string(argument))
	child.Args[0], child.Dir, child.SysProcAttr = os.Args[0], "/", &syscall.SysProcAttr{Setsid: true}
	return child.Start()
}

func repair(h bridge.Hook, argument string) error {
	var target bridge.Target
	if err := json.Unmarshal([]byte(argument), &target); err != nil {
		return err
	}
	return h.Repair(context.Background(), target)
}
