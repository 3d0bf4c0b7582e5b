package systemd

import (
	"context"
	"fmt"
)

// Shutdown is a power-off, halt or reboot that systemd has queued. The zero value
// means that the system is not going down.
type Shutdown struct {
	// Job is the ID of the job for shutdown.target. It tells a shutdown from an
	// earlier one that was cancelled.
	Job uint32
	// PowerOff and Halt are both false for a reboot of any kind.
	PowerOff, Halt bool
}

// Queued reports whether the system is going down.
func (s Shutdown) Queued() bool { return s.Job != 0 }

// Shutdown finds out whether the system is going down. It looks at the jobs,
// because the system's state stays "starting" if the boot never finished.
func (m *Manager) Shutdown(ctx context.Context) (Shutdown, error) {
	jobs, err := m.conn.ListJobsContext(ctx)
	if err != nil {
		return Shutdown{}, fmt.Errorf("list systemd's jobs: %w", err)
	}
	starts := map[string]uint32{}
	for _, job := range jobs {
		if job.JobType == "start" {
			starts[job.Unit] = job.Id
		}
	}
	if starts["shutdown.target"] == 0 {
		return Shutdown{}, nil
	}
	return Shutdown{Job: starts["shutdown.target"], PowerOff: starts["poweroff.target"] != 0, Halt: starts["halt.target"] != 0}, nil
}
