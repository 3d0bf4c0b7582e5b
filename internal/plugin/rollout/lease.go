package rollout

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"gracebridge/internal/wait"
)

const (
	leaseNamespace, leaseName = metav1.NamespaceSystem, "gracebridge-rollout"
	leaseDuration             = 15 * time.Second
	renewInterval             = leaseDuration / 5

	// unfinishedPrefix and a task's key name an annotation of the Lease.
	unfinishedPrefix = "unfinished.gracebridge.io/"
	// continueWithin keeps next month's patching from passing over the nodes of a rollout that was given up.
	continueWithin = 24 * time.Hour
)

var errLeaseLost = errors.New("another rollout has taken the Lease, because this one could not renew it")

// unfinished is a rollout that the same command would continue.
type unfinished struct {
	ID     string    `json:"id"`
	Began  time.Time `json:"began"`
	Active time.Time `json:"active"`
}

func parseUnfinished(text string, now time.Time) (u unfinished) {
	if json.Unmarshal([]byte(text), &u) != nil || now.Sub(u.Active) > continueWithin {
		return unfinished{}
	}
	return u
}

// lease keeps two rollouts apart. It is not client-go's leader election, which gives up when the
// API server is away. A rollout must outlast that, and need only hold the Lease as it takes a node down.
type lease struct {
	api         coordination.LeaseInterface
	holder, key string
	// peeked is the ID of the rollout that peek has found.
	peeked string

	mu      sync.Mutex
	rollout unfinished
}

func newLease(api coordination.CoordinationV1Interface, key string) *lease {
	host, _ := os.Hostname()
	return &lease{api: api.Leases(leaseNamespace), holder: host + "-" + newID(), key: unfinishedPrefix + key}
}

// read returns a Lease with no resourceVersion if there is none yet.
func (l *lease) read(ctx context.Context) (_ *coordinationv1.Lease, holder string, _ error) {
	found, err := l.api.Get(ctx, leaseName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: leaseName}}, "", nil
	}
	if err == nil && found.Spec.HolderIdentity != nil {
		holder = *found.Spec.HolderIdentity
	}
	return found, holder, err
}

// peek returns the rollout that the task would continue, or the zero value.
func (l *lease) peek(ctx context.Context) (unfinished, error) {
	found, _, err := l.read(ctx)
	if err != nil {
		return unfinished{}, err
	}
	rollout := parseUnfinished(found.Annotations[l.key], time.Now())
	l.peeked = rollout.ID
	return rollout, nil
}

// acquire takes a Lease that is free, or that nobody renews. It goes by no clock but its own.
func (l *lease) acquire(ctx context.Context, rollout unfinished, waiting func(holder string)) error {
	first, _, err := l.read(ctx)
	if err != nil {
		return err
	}
	l.rollout = rollout
	for began := time.Now(); ; wait.For(ctx, pollInterval) {
		found, holder, err := l.read(ctx)
		switch {
		case err != nil:
			return err
		// The same command may have run while the operator was being asked.
		case found.ResourceVersion != first.ResourceVersion || parseUnfinished(found.Annotations[l.key], time.Now()).ID != l.peeked:
			return heldBy(holder)
		case holder != "" && time.Since(began) < leaseDuration:
			waiting(holder)
			continue
		}
		if err := l.write(ctx, found, l.holder); !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
}

func heldBy(holder string) error {
	if holder == "" {
		return errors.New("another rollout has just run, so run the command again if it is still wanted")
	}
	return fmt.Errorf("another rollout is under way: %.100s holds the Lease %s/%s", holder, leaseNamespace, leaseName)
}

func (l *lease) write(ctx context.Context, found *coordinationv1.Lease, holder string) (err error) {
	now := metav1.NowMicro()
	found.Spec = coordinationv1.LeaseSpec{HolderIdentity: &holder, RenewTime: &now, LeaseDurationSeconds: new(int32(leaseDuration / time.Second))}
	maps.DeleteFunc(found.Annotations, func(key, text string) bool {
		return key == l.key || strings.HasPrefix(key, unfinishedPrefix) && parseUnfinished(text, now.Time).ID == ""
	})
	if l.rollout.ID != "" {
		l.rollout.Active = now.UTC().Truncate(time.Second)
		text, _ := json.Marshal(l.rollout)
		metav1.SetMetaDataAnnotation(&found.ObjectMeta, l.key, string(text))
	}
	if found.ResourceVersion == "" {
		_, err = l.api.Create(ctx, found, metav1.CreateOptions{})
	} else {
		_, err = l.api.Update(ctx, found, metav1.UpdateOptions{})
	}
	return err
}

// hand passes the Lease to a holder, if it is still ours.
func (l *lease) hand(ctx context.Context, to string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, leaseDuration/3)
	defer cancel()
	found, holder, err := l.read(ctx)
	if err == nil && holder != l.holder {
		err = errLeaseLost
	}
	if err != nil {
		return err
	}
	return l.write(ctx, found, to)
}

// whileHeld renews the Lease, and gives the work less time than anyone else would wait for it.
func (l *lease) whileHeld(ctx context.Context, work func(context.Context) error) error {
	if err := l.hand(ctx, l.holder); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, leaseDuration/2)
	defer cancel()
	return work(ctx)
}

// keep renews the Lease until ctx ends, or until it has been lost.
func (l *lease) keep(ctx context.Context, lost context.CancelCauseFunc) {
	for wait.For(ctx, renewInterval) {
		if err := l.hand(ctx, l.holder); errors.Is(err, errLeaseLost) {
			lost(err)
		}
	}
}

// release must not be called before keep has returned. If the rollout is finished, the same command starts a new one from then on.
func (l *lease) release(ctx context.Context, finished bool) (err error) {
	if finished {
		l.rollout = unfinished{}
	}
	// A renewal that was cancelled may have arrived late.
	for range 3 {
		if err = l.hand(ctx, ""); !apierrors.IsConflict(err) {
			break
		}
	}
	return err
}
