package cluster

import (
	"context"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"gracebridge/internal/wait"
)

// catchUp is how long a watch that has been opened again gets to deliver what was missed, and the pause between attempts.
const catchUp = time.Second

type (
	object interface {
		runtime.Object
		metav1.Object
	}
	list interface {
		runtime.Object
		metav1.ListInterface
	}
)

// Source is a typed client's List and Watch.
type Source[List list] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// Mirror keeps a Table up to date. It is not client-go's informer, which holds a whole list in
// memory, and cannot say that it is out of date. No pod may be evicted on the word of one that is.
type Mirror interface {
	// List fills the table.
	List(ctx context.Context) error
	// Watch returns once the watch is open. It then goes on until ctx is done, through any absence of the API server.
	Watch(ctx context.Context) error
	// Err says why the table does not follow the cluster, if it does not.
	Err() error
	// Fresh reports whether the table has caught up with the cluster.
	Fresh() bool
}

type mirror[Item object, List list, Row any] struct {
	client Client
	source Source[List]
	table  *Table[Row]
	rowOf  func(Item) (Row, bool)

	// version is empty if the table must be listed anew.
	version string
	state   atomic.Pointer[mirrorState]
}

type mirrorState struct {
	err error
	// opened is zero while there is no watch.
	opened time.Time
}

// NewMirror takes a function that makes an object's row, or reports false to leave it out.
func NewMirror[Item object, List list, Row any](c Client, source Source[List], table *Table[Row], rowOf func(Item) (Row, bool)) Mirror {
	m := &mirror[Item, List, Row]{client: c, source: source, table: table, rowOf: rowOf}
	m.state.Store(&mirrorState{})
	return m
}

func (m *mirror[Item, List, Row]) Err() error { return m.state.Load().err }

func (m *mirror[Item, List, Row]) Fresh() bool {
	opened := m.state.Load().opened
	return !opened.IsZero() && time.Since(opened) >= catchUp
}

func (m *mirror[Item, List, Row]) List(ctx context.Context) error {
	rows, version := map[string]Row{}, ""
	page := func(ctx context.Context, options metav1.ListOptions) (List, error) {
		list, err := m.source.List(ctx, options)
		if err == nil {
			version = list.GetResourceVersion()
		}
		return list, err
	}
	err := Each(ctx, m.client, page, metav1.ListOptions{}, func(item Item) {
		if row, wanted := m.rowOf(item); wanted {
			rows[cache.MetaObjectToName(item).String()] = row
		}
	})
	if err == nil {
		m.table.replace(rows)
		m.version = version
	}
	return err
}

func (m *mirror[Item, List, Row]) Watch(ctx context.Context) error {
	changes, err := m.open(ctx)
	if err != nil {
		return err
	}
	go func() {
		for {
			if err == nil {
				err = m.follow(changes)
			}
			m.state.Store(&mirrorState{err: err})
			if !wait.For(ctx, catchUp) {
				return
			}
			changes, err = m.open(ctx)
		}
	}()
	return nil
}

func (m *mirror[Item, List, Row]) open(ctx context.Context) (watch.Interface, error) {
	if m.version == "" {
		if err := m.List(ctx); err != nil {
			return nil, err
		}
	}
	return m.source.Watch(ctx, metav1.ListOptions{ResourceVersion: m.version, AllowWatchBookmarks: true})
}

// follow returns nil if the watch has only been closed, or needs a new list.
func (m *mirror[Item, List, Row]) follow(changes watch.Interface) error {
	defer changes.Stop()
	m.state.Store(&mirrorState{opened: time.Now()})
	for change := range changes.ResultChan() {
		item, isItem := change.Object.(Item)
		if !isItem {
			return m.failed(apierrors.FromObject(change.Object))
		}
		m.version = item.GetResourceVersion()
		if change.Type == watch.Bookmark {
			continue
		}
		key := cache.MetaObjectToName(item).String()
		if row, wanted := m.rowOf(item); wanted && change.Type != watch.Deleted {
			m.table.Put(key, row)
		} else {
			m.table.delete(key)
		}
	}
	return nil
}

func (m *mirror[Item, List, Row]) failed(err error) error {
	tooNew := apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge)
	if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) || tooNew {
		m.version = ""
		return nil
	}
	return err
}
