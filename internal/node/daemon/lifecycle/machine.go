// Package lifecycle is the daemon's state machine. It takes the node out of service when the plugin asks
// for that, brings it back, and says on the Node how both stand.
package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/config"
	"gracebridge/internal/node/kube"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/safefile"
	"gracebridge/internal/wait"
)

const (
	// tick is how often the machine looks at a request that it is carrying out.
	tick           = time.Second
	requestTimeout = 30 * time.Second
	maxMemorySize  = 16 << 20
)

// Host is the node itself. None of its methods needs the API server.
type Host interface {
	// Draining reports whether a drain is running. Drained also holds from its end until the node is resumed.
	Draining() bool
	Drained(ctx context.Context) bool
	// ResumedSince reports whether the node has been resumed since that time of this boot.
	ResumedSince(uptime time.Duration) bool
	// Begin returns once the work on a request has begun.
	Begin(ctx context.Context, request nodeapi.Request) error
	// Hold renews the hold of the request's drain, or ends it.
	Hold(request nodeapi.Request) error
	// Finish must be called until it reports true. Its error then says why the request has failed.
	Finish(ctx context.Context, request nodeapi.Request) (ended bool, err error)
}

// Machine is a kube.Lifecycle.
type Machine struct {
	RemoteControl bool
	Paths         config.Paths
	Log           logrus.FieldLogger
	Host          Host
	// Uptime returns the time since the boot.
	Uptime func() time.Duration
	// Ending returns the drain that a notice has planned, or the zero value.
	Ending func() plan.Ending
	// CordonLeft is told whether the Node has a drain's cordon with no drain running.
	CordonLeft func(bool)
	// Updated is rung when there is something new to publish.
	Updated wait.Bell

	mu     sync.Mutex
	memory memory
	begun  wait.Bell
	// crashing is set while a pod has yet to show that it keeps running, which no change to it will tell.
	crashing bool
}

// memory outlives a reboot.
type memory struct {
	State    state    `json:"state"`
	Requests requests `json:"requests"`
}

// File is where the machine keeps its memory.
func File(paths config.Paths) string { return filepath.Join(paths.StateDir, "lifecycle.json") }

// Load must be called first.
func (m *Machine) Load() {
	m.begun = wait.NewBell()
	stored, err := safefile.ReadJSON[memory](File(m.Paths), maxMemorySize)
	m.memory = *cmp.Or(stored, &memory{})
	if err != nil {
		m.Log.WithError(err).Warn("The node's stored state is unreadable, so the daemon goes by what the Node says")
	}
}

func (m *Machine) save() error { return safefile.WriteJSONDurably(File(m.Paths), m.memory) }

// store goes on past a failure. A full disk must not prevent a reboot, and the boot ID alone keeps that from running twice.
func (m *Machine) store() {
	if err := m.save(); err != nil {
		m.Log.WithError(err).Warn("Cannot store how far the request has got")
	}
}

// bootID is the one that kubelet puts on the Node too. It is empty if it cannot be read.
func (m *Machine) bootID() string {
	id, _ := os.ReadFile(m.Paths.Host("/proc/sys/kernel/random/boot_id"))
	return strings.TrimSpace(string(id))
}

// Run sees each request to its end, on the daemon's own clock. A request can fail after its
// drain has stopped the only API server, and that comes back only when the node does.
func (m *Machine) Run(ctx context.Context) {
	for ctx.Err() == nil {
		var again <-chan time.Time
		if !m.finishRequest(ctx) {
			again = time.After(tick)
		}
		select {
		case <-again:
		case <-m.begun:
		case <-ctx.Done():
		}
	}
}

// finishRequest reports whether the machine is left with no request.
func (m *Machine) finishRequest(ctx context.Context) (idle bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := &m.memory.Requests
	active, stage := r.Active, r.Stage
	if active == nil {
		return true
	}
	if ended, failure := m.carryOn(ctx); ended && ctx.Err() == nil {
		r.Active, m.memory.State.RequestEnded = nil, m.Uptime()
		r.end(*active, failure)
	}
	if r.Active == nil || r.Stage != stage {
		m.store()
		m.Updated.Ring()
	}
	return r.Active == nil
}

// Busy implements kube.Lifecycle.
func (m *Machine) Busy() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.memory.Requests.Active != nil || m.crashing
}

// Sync implements kube.Lifecycle.
func (m *Machine) Sync(ctx context.Context, client *kube.Client, node *corev1.Node, pods []*corev1.Pod, result func() string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	o := observation{bootID: m.bootID(), uptime: m.Uptime(), now: time.Now(), node: node, pods: pods}
	draining := m.Host.Draining()
	// The pods were read first. So any that a drain has made unready count as missing.
	o.drained = draining || o.cordoned() && m.Host.Drained(ctx)
	m.memory.State = m.memory.State.next(o)
	m.CordonLeft(o.cordoned() && !draining)
	switch r := &m.memory.Requests; {
	case !m.memory.State.mayUncordon(o):
	case !r.outlastsBoot(o.bootID):
		return errors.Join(m.uncordon(ctx, client, node), m.save())
	case r.Stage != afterBoot:
		r.reach(afterBoot, o.uptime)
	}

	status := kube.Status{Conditions: kube.Conditions{corev1.NodeMaintenancePlanned: m.plannedMaintenance()}}
	status.State, status.Return = m.memory.State.Name, m.memory.State.describeReturn(o)
	m.crashing = status.Return.Crashing > 0
	// The drain sets these two, and publishes its own result. Whoever sees that the node is back must also see that.
	if !draining {
		status.Conditions[corev1.NodeDrainInProgress], status.Result = "", result()
	}
	if !o.drained {
		status.Conditions[corev1.NodeDrained] = ""
	}
	return errors.Join(m.answer(ctx, client, node, status), m.save(), m.evictAbandoned(ctx, client, o))
}

// evictAbandoned is for the pods that a plugin took from their ReplicaSets, and never came back for.
func (m *Machine) evictAbandoned(ctx context.Context, client *kube.Client, o observation) (err error) {
	if m.memory.Requests.Active != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	for _, pod := range m.memory.State.abandoned(o) {
		m.Log.WithField("pod", pod.Namespace+"/"+pod.Name).Warn("Evicting a pod that a rollout has left without its controller")
		err = errors.Join(err, client.EvictAsItAsks(ctx, pod))
	}
	return err
}

// SyncDuringDrain implements kube.Lifecycle.
func (m *Machine) SyncDuringDrain(ctx context.Context, read kube.ReadNode) error {
	m.CordonLeft(false)
	if !m.RemoteControl {
		return nil
	}
	reading, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	client, node, err := read(reading)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	var status kube.Status
	status.State = nodeapi.Drained
	return errors.Join(m.answer(ctx, client, node, status), m.save())
}

func (m *Machine) plannedMaintenance() string {
	if active := m.memory.Requests.Active; active != nil && active.Action != nodeapi.Resume {
		return "A " + string(active.Action) + " has been requested from kubectl."
	}
	return m.Ending().Reason
}

func (m *Machine) uncordon(ctx context.Context, client *kube.Client, node *corev1.Node) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	lifted, err := client.UncordonUnchanged(ctx, node)
	if lifted {
		m.Log.Info("The node is back in service, so the drain's cordon and load balancer label are removed")
	}
	return err
}

// answer publishes the status with the answer to the Node's request. It acts only once that write
// has succeeded, so a request that the plugin has withdrawn meanwhile does nothing.
func (m *Machine) answer(ctx context.Context, client *kube.Client, node *corev1.Node, status kube.Status) error {
	text := node.Annotations[nodeapi.RequestAnnotation]
	if err := m.amend(text); err != nil {
		return err
	}
	considered, accepted := m.memory.Requests.recall(node).consider(text, m.RemoteControl, m.bootID(), time.Now())
	status.FormatVersion, status.BootID = nodeapi.FormatVersion, m.bootID()
	status.RemoteControl, status.Answer, status.HoldPoints = m.RemoteControl, considered.Answer, nodeapi.HoldPoints
	if accepted == nil {
		status.Held = considered.held(status.BootID)
	}

	writing, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if published, err := client.PublishStatus(writing, node, status); !published {
		return err
	}
	m.memory.Requests = considered
	if accepted != nil {
		m.begin(ctx, *accepted)
	}
	if m.memory.Requests.Active != nil {
		m.begun.Ring()
	}
	return nil
}

// amend takes in a change to the holds of the request that is being carried out. Nothing else in it can be changed.
func (m *Machine) amend(text string) error {
	amended, changed := m.memory.Requests.amended(text)
	if !changed {
		return nil
	}
	if err := m.Host.Hold(amended); err != nil {
		return err
	}
	m.memory.Requests.Active, m.memory.Requests.Renewed = &amended, m.Uptime()
	return nil
}

// begin stores that the request was taken before it acts, so that a daemon which dies does not act twice.
func (m *Machine) begin(ctx context.Context, request nodeapi.Request) {
	r := &m.memory.Requests
	log, earlier := m.Log.WithField("id", request.ID), *r
	log.Warn("The Node has a request for a ", request.Action)
	r.activate(request)
	m.store()
	if err := m.Host.Begin(ctx, r.part()); err != nil {
		log.WithError(err).Error("The request has failed")
		*r = earlier
		r.end(request, err)
	}
}
