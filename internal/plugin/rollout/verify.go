package rollout

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plugin/workload"
	"gracebridge/internal/term"
)

const (
	// canaryTime is how long the first node of a rollout must stay healthy.
	canaryTime = time.Minute
	// lateCrash allows for a pod that was already failing when what it needs came back.
	lateCrash = 15 * time.Second
	// recreateTime is how long a controller of an unknown kind gets to create its pods again. It then counts as scaled down.
	recreateTime = 2 * time.Minute
)

// baseline returns what the node and its workloads have now.
func (i *inspection) baseline() baseline {
	b := baseline{Ready: map[workload.ID]int{}, Allocatable: i.node.Status.Allocatable}
	for _, f := range i.here {
		if !f.Deleted {
			b.Pods = append(b.Pods, refOf(f.pod))
		}
	}
	for _, s := range i.shares {
		state := i.stateOf(s.id, 0)
		b.Ready[s.id] = state.Ready()
		for _, f := range slices.Concat(s.moved, s.left) {
			switch {
			case f.Released:
				b.Ready[s.id] = min(b.Ready[s.id]+1, state.Replicas)
			// Its replacement can only wait for a cordon that the rollout does not lift.
			case f.Ready && f.evicted && !f.moved && i.node.hasForeignCordon():
				b.Ready[s.id]--
			}
		}
	}
	return b
}

// lacks says what is not back yet, or returns "".
func (b baseline) lacks(node *member, v *view, sinceReturn time.Duration) string {
	for _, name := range slices.Sorted(maps.Keys(b.Allocatable)) {
		had, has := b.Allocatable[name], node.Status.Allocatable[name]
		least := had.AsApproximateFloat64()
		// A new kernel or kubelet keeps a little more or less of these for itself.
		if name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage {
			least *= 0.95
		}
		if has.AsApproximateFloat64() < least {
			return fmt.Sprintf("its %s, of which it has %s and had %s", name, &has, &had)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(b.Ready)) {
		atLeast := b.Ready[id]
		if sinceReturn > recreateTime {
			atLeast = 0
		}
		if state := v.stateOf(id, atLeast); state.Ready() < min(b.Ready[id], state.Replicas) {
			return state.Describe()
		}
	}
	return ""
}

// trial follows a node that is in service again, until it has been healthy for long enough.
type trial struct {
	length time.Duration
	// wholeSince is when the node first lacked nothing but pods that were crashing. excused is the latest crash from about then.
	wholeSince, healthySince time.Time
	excused                  nodeapi.Crash
}

// look takes what else is not back yet. A pod may crash until all that it could need is back, and fails the trial if it does so later.
func (t *trial) look(seen nodeapi.Node, lacks string, now time.Time) (waitingFor string, _ error) {
	whole := lacks == "" && seen.State == nodeapi.InService && seen.Return.MissingCount == seen.Return.Crashing
	if whole && t.wholeSince.IsZero() {
		t.wholeSince = now
	}
	switch crash := seen.Return.LastCrash; {
	case !crash.At.After(t.excused.At):
	case t.wholeSince.IsZero() || now.Sub(t.wholeSince) < lateCrash:
		t.excused = crash
	default:
		return "", crashed(crash)
	}
	if step, detail := comingBack(seen); step != Back || lacks != "" {
		t.healthySince = time.Time{}
		return cmp.Or(detail, lacks), nil
	}
	if t.healthySince.IsZero() {
		t.healthySince = now
	}
	if now.Sub(t.healthySince) < t.length {
		return "it to stay healthy for " + term.Seconds(t.length).String(), nil
	}
	return "", nil
}

func crashed(crash nodeapi.Crash) error {
	return fmt.Errorf("%.200s was ready before the node went down, and now crashes", oneLine(crash.Pod))
}

// verify waits until the node has its pods and its resources again, and each of its workloads is whole.
func (t *turn) verify(ctx context.Context) error {
	if t.Action != nodeapi.Reboot {
		return nil
	}
	t.pacer.forget(t.name)
	// A node that goes down for another reason does not wait for its pods to be moved.
	if slices.ContainsFunc(t.view.pods.In(t.name), func(p *pod) bool { return p.Released && !p.Deleted }) {
		if err := t.cluster.GiveBack(ctx, t.name); err != nil {
			return err
		}
	}
	var proof trial
	if t.isCanary {
		proof.length = canaryTime
	}
	returned := time.Now()
	return t.await(ctx, "come back", t.timeout+proof.length, func(node *member) (Progress, bool) {
		lacks := t.mark.Before.lacks(node, t.view, time.Since(returned))
		if t.Force && time.Since(returned) > forcedWait {
			lacks = ""
		}
		waitingFor, err := proof.look(node.seen, lacks, time.Now())
		switch {
		case err != nil:
			return Progress{Step: Failed, Detail: err.Error()}, false
		case waitingFor != "":
			return Progress{Step: Verifying, Detail: waitingFor}, false
		default:
			return t.judge(node), true
		}
	})
}
