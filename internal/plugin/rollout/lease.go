package rollout

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plugin/cluster"
	"gracebridge/internal/wait"
)

const (
	leaseNamespace, leaseName = metav1.NamespaceSystem, "gracebridge-rollout"
	leaseDuration             = 20 * time.Second
	renewInterval             = 2 * time.Second
	// leaseRequestTime is the least that a request gets while the Lease is certain to be ours.
	leaseRequestTime = 8 * time.Second
)

var (
	errLeaseLost  = errors.New("another rollout has taken the Lease, because this one could not renew it")
	errCancelled  = errors.New("the rollout has been cancelled")
	errLeaseStale = errors.New("the Lease has not been renewed lately")
)

// lease keeps two rollouts apart. It is not client-go's leader election, which gives up when the
// API server is away. A rollout must outlast that, and need only hold the Lease as it takes a node down.
type lease struct {
	api    coordination.LeaseInterface
	holder string
	now    func() time.Time
	// written is the Lease as this rollout last wrote it, or nil if it must be read again.
	written *coordinationv1.Lease
	renewal atomic.Pointer[renewal]
}

// leaseNotes is the annotation nodeapi.RolloutAnnotation of the Lease.
type leaseNotes struct {
	// Rollout is the one that the holder runs.
	Rollout string `json:"rollout,omitempty"`
	// Cancel names a holder that is to stop.
	Cancel string `json:"cancel,omitempty"`
	// Window is the latest that had a name.
	Window window `json:"window,omitzero"`
}

// window is the time in which nodes may start.
type window struct {
	Name   string    `json:"name"`
	Closes time.Time `json:"closes"`
}

// notesOf returns the zero value for notes that are damaged.
func notesOf(found *coordinationv1.Lease) (notes leaseNotes) {
	_ = json.Unmarshal([]byte(found.Annotations[nodeapi.RolloutAnnotation]), &notes)
	return notes
}

func editNotes(found *coordinationv1.Lease, edit func(*leaseNotes)) {
	notes := notesOf(found)
	edit(&notes)
	text, _ := json.Marshal(notes)
	metav1.SetMetaDataAnnotation(&found.ObjectMeta, nodeapi.RolloutAnnotation, string(text))
}

func describeHolder(holder string) string {
	return oneLine(fmt.Sprintf("the Lease %s/%s, which %.200s holds", leaseNamespace, leaseName, holder))
}

// renewal says when the latest write that succeeded was sent, and why any later one has failed.
type renewal struct {
	sent time.Time
	err  error
}

func newLease(c cluster.Client, user string) *lease {
	return &lease{api: c.Coordination.Leases(leaseNamespace), now: c.Now, holder: fmt.Sprintf("%s (%s)", user, newID())}
}

// read returns a Lease with no resourceVersion if there is none yet.
func (l *lease) read(ctx context.Context) (_ *coordinationv1.Lease, holder string, _ error) {
	found, err := l.api.Get(ctx, leaseName, metav1.GetOptions{})
	if cluster.IsGone(err) {
		return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: leaseName}}, "", nil
	}
	if err == nil && found.Spec.HolderIdentity != nil {
		holder = *found.Spec.HolderIdentity
	}
	return found, holder, err
}

// acquire waits until the Lease is free, or nobody renews it. It goes by no clock but its own.
func (l *lease) acquire(ctx context.Context, waiting func(holder string), edit func(*leaseNotes)) error {
	var renewed *metav1.MicroTime
	var awaited string
	for since := time.Now(); ctx.Err() == nil; wait.For(ctx, pollInterval) {
		found, holder, err := l.read(ctx)
		switch {
		// The holder may be rebooting the only API server.
		case err != nil && awaited != "":
			since = time.Now()
			continue
		case err != nil:
			return fmt.Errorf("read the Lease that keeps rollouts apart: %w", err)
		case !found.Spec.RenewTime.Equal(renewed):
			renewed, since = found.Spec.RenewTime, time.Now()
		}
		if holder != "" && time.Since(since) < leaseDuration {
			awaited = holder
			waiting(holder)
			continue
		}
		editNotes(found, edit)
		if err := l.write(ctx, found, l.holder); !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
	return fmt.Errorf("nothing was done, and it was waiting for %s: %w", describeHolder(awaited), context.Cause(ctx))
}

// askToStop ignores a failure, since its caller asks again for as long as the Lease is held.
func (l *lease) askToStop(ctx context.Context, holder string) {
	if found, _, err := l.read(ctx); err == nil && notesOf(found).Cancel != holder {
		editNotes(found, func(notes *leaseNotes) { notes.Cancel = holder })
		_, _ = l.api.Update(ctx, found, metav1.UpdateOptions{})
	}
}

// runningRollout returns "" unless the Lease has been renewed lately.
func (l *lease) runningRollout(ctx context.Context) (string, error) {
	found, holder, err := l.read(ctx)
	if err != nil {
		return "", err
	}
	renewed := found.Spec.RenewTime != nil && l.now().Sub(found.Spec.RenewTime.Time) <= leaseDuration
	if holder == "" || !renewed {
		return "", nil
	}
	return notesOf(found).Rollout, nil
}

func (l *lease) write(ctx context.Context, found *coordinationv1.Lease, holder string) (err error) {
	sent := time.Now()
	found.Spec = coordinationv1.LeaseSpec{
		HolderIdentity: &holder, RenewTime: new(metav1.NewMicroTime(l.now())),
		LeaseDurationSeconds: new(int32(leaseDuration / time.Second)),
	}
	if found.ResourceVersion == "" {
		found, err = l.api.Create(ctx, found, metav1.CreateOptions{})
	} else {
		found, err = l.api.Update(ctx, found, metav1.UpdateOptions{})
	}
	if l.written = nil; err == nil {
		l.written = found
		l.renewal.Store(&renewal{sent: sent})
	}
	return err
}

// hand passes the Lease to a holder, if it is still ours.
func (l *lease) hand(ctx context.Context, to string) error {
	ctx, cancel := context.WithTimeout(ctx, leaseRequestTime)
	defer cancel()
	if l.written != nil {
		return l.write(ctx, l.written, to)
	}
	found, holder, err := l.read(ctx)
	if err == nil && holder != l.holder {
		err = errLeaseLost
	}
	if err != nil {
		return err
	}
	return l.write(ctx, found, to)
}

// whileHeld ends the work before anyone else would take the Lease.
func (l *lease) whileHeld(ctx context.Context, work func(context.Context) error) error {
	last := l.renewal.Load()
	end := last.sent.Add(leaseDuration)
	if time.Until(end) < leaseRequestTime {
		return cmp.Or(last.err, errLeaseStale)
	}
	ctx, cancel := context.WithDeadline(ctx, end)
	defer cancel()
	return work(ctx)
}

// keep renews the Lease until the function that it returns is called. That gives the Lease up.
func (l *lease) keep(ctx context.Context, lost context.CancelCauseFunc, cancelled func()) (release func()) {
	renewing, stop := context.WithCancel(ctx)
	var work sync.WaitGroup
	work.Go(func() {
		for wait.For(renewing, renewInterval) {
			err := l.hand(renewing, l.holder)
			switch {
			case errors.Is(err, errLeaseLost):
				lost(err)
			case err != nil:
				l.renewal.Store(&renewal{l.renewal.Load().sent, err})
			case notesOf(l.written).Cancel == l.holder:
				cancelled()
			}
		}
	})
	return func() {
		stop()
		work.Wait()
		// A renewal that was cancelled may arrive late. A Lease that is left behind expires.
		for attempt := 0; attempt < 3 && apierrors.IsConflict(l.hand(ctx, "")); attempt++ {
			continue
		}
	}
}
