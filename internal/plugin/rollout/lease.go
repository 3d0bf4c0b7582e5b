package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"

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
	errLeaseStale = errors.New("the Lease has not been renewed lately")
)

// lease keeps two rollouts apart. It is not client-go's leader election, which gives up when the
// API server is away. A rollout must outlast that, and need only hold the Lease as it takes a node down.
type lease struct {
	api    coordination.LeaseInterface
	holder string
	// written is the Lease as this rollout last wrote it, or nil if it must be read again.
	written *coordinationv1.Lease
	renewal atomic.Pointer[renewal]
}

// renewal says when the latest write that succeeded was sent, and why any later one has failed.
type renewal struct {
	sent time.Time
	err  error
}

func newLease(api coordination.CoordinationV1Interface) *lease {
	host, _ := os.Hostname()
	return &lease{api: api.Leases(leaseNamespace), holder: host + "-" + newID()}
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

// acquire takes a Lease that is free, or that nobody renews. It goes by no clock but its own.
func (l *lease) acquire(ctx context.Context, waiting func(holder string)) error {
	var first *coordinationv1.Lease
	for began := time.Now(); ; wait.For(ctx, pollInterval) {
		found, holder, err := l.read(ctx)
		first = cmp.Or(first, found)
		switch {
		case err != nil:
			return fmt.Errorf("read the Lease that keeps rollouts apart: %w", err)
		case holder != "" && found.ResourceVersion != first.ResourceVersion:
			return fmt.Errorf("another rollout is under way: %.100s holds the Lease %s/%s", holder, leaseNamespace, leaseName)
		case holder != "" && time.Since(began) < leaseDuration:
			waiting(holder)
			continue
		}
		if err := l.write(ctx, found, l.holder); !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
}

func (l *lease) write(ctx context.Context, found *coordinationv1.Lease, holder string) (err error) {
	now := metav1.NowMicro()
	found.Spec = coordinationv1.LeaseSpec{HolderIdentity: &holder, RenewTime: &now, LeaseDurationSeconds: new(int32(leaseDuration / time.Second))}
	if found.ResourceVersion == "" {
		found, err = l.api.Create(ctx, found, metav1.CreateOptions{})
	} else {
		found, err = l.api.Update(ctx, found, metav1.UpdateOptions{})
	}
	if l.written = nil; err == nil {
		l.written = found
		l.renewal.Store(&renewal{sent: now.Time})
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
func (l *lease) keep(ctx context.Context, lost context.CancelCauseFunc) (release func()) {
	renewing, stop := context.WithCancel(ctx)
	var work sync.WaitGroup
	work.Go(func() {
		for wait.For(renewing, renewInterval) {
			err := l.hand(renewing, l.holder)
			if errors.Is(err, errLeaseLost) {
				lost(err)
			} else if err != nil {
				l.renewal.Store(&renewal{l.renewal.Load().sent, err})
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
