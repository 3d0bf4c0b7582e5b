package rollout

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/term"
)

// Hook is a moment of a node's turn at which a command of the operator's runs. It is the name of that command's flag.
type Hook string

// The hooks.
const (
	BeforeDrain  Hook = "before-drain"
	BeforeReboot Hook = "before-reboot"
	AfterReboot  Hook = "after-reboot"
)

// hookPoints says where the node waits for a command. It knows nothing of the one before its turn.
var hookPoints = map[Hook]nodeapi.HoldPoint{BeforeReboot: nodeapi.BeforeReboot, AfterReboot: nodeapi.AfterBoot}

func (h Hook) flag() string { return "--" + string(h) }

const (
	// retryInterval is the pause before a command that has failed is tried again.
	retryInterval = 5 * time.Second
	// exitWait is how long a command gets after SIGTERM, and how long a child that outlives it may keep its output open.
	exitWait = 5 * time.Second
	// longestLine keeps output without a newline from piling up.
	longestLine = 4 << 10
)

// Commands are for sh. They may hold secrets, so they are never stored.
type Commands map[Hook]string

// atHolds returns the hooks that have a command, and at which the node waits.
func (c Commands) atHolds() []Hook {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c)), func(h Hook) bool { return hookPoints[h] == "" })
}

// CommandResult is how the latest attempt at a command has ended.
type CommandResult struct {
	Hook Hook `json:"flag"`
	// Status is as a shell would give it.
	Status   int          `json:"status"`
	TimedOut bool         `json:"timedOut,omitempty"`
	Attempts int          `json:"attempts"`
	Took     term.Seconds `json:"tookSeconds"`
}

func (r CommandResult) passed() bool { return r.Attempts > 0 && r.Status == 0 && !r.TimedOut }

// ending follows the command's flag in a sentence.
func (r CommandResult) ending() string {
	if r.TimedOut {
		return "has not ended in time"
	}
	return fmt.Sprint("has exited with the status ", r.Status)
}

// awaited says what a node is waiting for while the command is being tried.
func (r CommandResult) awaited() string {
	if r.Attempts == 0 || r.passed() {
		return r.Hook.flag()
	}
	return r.Hook.flag() + ", which " + r.ending()
}

// command is one of the operator's, for one node.
type command struct {
	text, node string
	display    Display
}

// try runs the command once more, until ctx ends.
func (c command) try(ctx context.Context, earlier CommandResult) CommandResult {
	began, output := time.Now(), &lineWriter{show: func(line string) { c.display.Output(c.node, line) }}
	shell := exec.CommandContext(ctx, "sh", "-c", c.text)
	shell.Env, shell.Stdout, shell.Stderr = append(os.Environ(), "NODE="+c.node), output, output
	// In a session of its own it gets no Ctrl-C, which must not cut an upgrade off, and can wait at no prompt.
	shell.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	shell.Cancel, shell.WaitDelay = func() error { return syscall.Kill(-shell.Process.Pid, syscall.SIGTERM) }, exitWait
	err := shell.Run()
	output.flush()

	result := CommandResult{Hook: earlier.Hook, Attempts: earlier.Attempts + 1, TimedOut: err != nil && ctx.Err() != nil}
	result.Status, result.Took = statusOf(shell.ProcessState), term.Seconds(time.Since(began).Round(time.Second))
	if shell.Process == nil {
		output.show(err.Error())
	} else if result.TimedOut {
		_ = syscall.Kill(-shell.Process.Pid, syscall.SIGKILL)
	}
	return result
}

// statusOf takes nil for a shell that did not start.
func statusOf(state *os.ProcessState) int {
	const notFound, signalled = 127, 128
	if state == nil {
		return notFound
	}
	if status := state.Sys().(syscall.WaitStatus); status.Signaled() {
		return signalled + int(status.Signal())
	}
	return state.ExitCode()
}

// lineWriter takes a carriage return for the end of a line too, as a progress bar writes no other.
type lineWriter struct {
	show func(string)
	line []byte
}

func (w *lineWriter) Write(text []byte) (int, error) {
	for _, c := range text {
		if c == '\n' || c == '\r' {
			w.flush()
		} else if w.line = append(w.line, c); len(w.line) >= longestLine {
			w.flush()
		}
	}
	return len(text), nil
}

func (w *lineWriter) flush() {
	if len(w.line) > 0 {
		w.show(string(bytes.ReplaceAll(w.line, []byte("\t"), []byte("    "))))
	}
	w.line = nil
}
