package lifecycle

import (
	"context"
	"errors"
	"time"

	"gracebridge/internal/nodeapi"
)

// stage is how far the active request has got. One that is held before its reboot takes two drains,
// so that none is running while an upgrade restarts the runtime or replaces gracebridge.
type stage string

const (
	// onlyDrain is that of any other request.
	onlyDrain    stage = ""
	firstDrain   stage = "firstDrain"
	beforeReboot stage = "beforeReboot"
	secondDrain  stage = "secondDrain"
	afterBoot    stage = "afterBoot"
)

var errResumed = errors.New("it was resumed on the node")

// activate makes the request the one that is being carried out.
func (r *requests) activate(request nodeapi.Request) {
	r.Active, r.Stage = &request, onlyDrain
	if request.Action == nodeapi.Reboot && request.HoldsAt(nodeapi.BeforeReboot) {
		r.Stage = firstDrain
	}
}

// reach begins a stage at which the node waits.
func (r *requests) reach(s stage, uptime time.Duration) {
	r.Stage, r.Reached, r.Renewed = s, uptime, uptime
}

// part returns what the Host is to do of the active request now.
func (r requests) part() nodeapi.Request {
	part := *r.Active
	switch r.Stage {
	case firstDrain:
		part.Action = nodeapi.Drain
	case secondDrain:
		part.ID, part.Holds = part.ID+"-reboot", nil
	}
	return part
}

func (r requests) hasExpired(uptime time.Duration) bool {
	return !r.Active.Pinned && uptime-r.Renewed >= nodeapi.HoldTime
}

// outlastsBoot reports whether the node is to stay cordoned after its boot. So is one that has
// gone down in the middle of its upgrade.
func (r requests) outlastsBoot(bootID string) bool {
	if r.Active == nil || r.Active.BootID == bootID {
		return false
	}
	return r.Active.HoldsAt(nodeapi.AfterBoot) || r.Active.Pinned && r.Active.HoldsAt(nodeapi.BeforeReboot)
}

// held returns the zero value unless the daemon keeps the node waiting.
func (r requests) held(bootID string) nodeapi.Held {
	switch {
	case r.Active == nil:
		return nodeapi.Held{}
	case r.Stage == beforeReboot && r.Active.BootID == bootID:
		return nodeapi.Held{Point: nodeapi.BeforeReboot, Pinned: r.Active.Pinned}
	case r.Stage == afterBoot:
		return nodeapi.Held{Point: nodeapi.AfterBoot, Pinned: r.Active.Pinned}
	default:
		return nodeapi.Held{}
	}
}

// carryOn takes the active request one step further. The error says why one that has ended has failed.
func (m *Machine) carryOn(ctx context.Context) (ended bool, _ error) {
	r := &m.memory.Requests
	switch {
	case r.Active.BootID != m.bootID():
		return !m.waitsAfterBoot(), nil
	case r.Stage == beforeReboot:
		return m.waitBeforeReboot(ctx)
	}
	ended, err := m.Host.Finish(ctx, r.part())
	if ended && err == nil && r.Stage == firstDrain {
		r.reach(beforeReboot, m.Uptime())
		return false, nil
	}
	return ended, err
}

func (m *Machine) waitBeforeReboot(ctx context.Context) (ended bool, _ error) {
	r := &m.memory.Requests
	switch {
	case m.Host.ResumedSince(r.Reached):
		return true, errResumed
	case !r.Active.HoldsAt(nodeapi.BeforeReboot):
		r.Stage = secondDrain
		m.store()
		err := m.Host.Begin(ctx, r.part())
		return err != nil, err
	case r.hasExpired(m.Uptime()):
		ended, err := m.Host.Finish(ctx, nodeapi.Request{Action: nodeapi.Resume})
		return ended, errors.Join(nodeapi.ErrHoldExpired, err)
	default:
		return false, nil
	}
}

// waitsAfterBoot reports false for a node that is in service, as one is that its drain could not cordon.
func (m *Machine) waitsAfterBoot() bool {
	r, s := m.memory.Requests, m.memory.State
	inService := s.BootID == m.bootID() && s.Name == nodeapi.InService
	expired := r.Stage == afterBoot && r.hasExpired(m.Uptime())
	return r.outlastsBoot(m.bootID()) && !inService && !expired && !m.Host.ResumedSince(0)
}
