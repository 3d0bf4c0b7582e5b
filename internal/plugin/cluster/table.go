package cluster

import (
	"maps"
	"slices"
	"sync"
)

// Table has a row for each object of one kind, by NAMESPACE/NAME. A row is only what a command needs of its object.
type Table[Row any] struct {
	groupsOf func(Row) []string

	mu     sync.RWMutex
	rows   map[string]Row
	groups map[string]map[string]struct{}
}

// NewTable takes a function that names the groups in which a row can be found, or nil.
func NewTable[Row any](groupsOf func(Row) []string) *Table[Row] {
	if groupsOf == nil {
		groupsOf = func(Row) []string { return nil }
	}
	return &Table[Row]{groupsOf: groupsOf, rows: map[string]Row{}, groups: map[string]map[string]struct{}{}}
}

// Get reports false if there is no such row.
func (t *Table[Row]) Get(key string) (Row, bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	row, found := t.rows[key]
	return row, found
}

// All returns the rows in no order.
func (t *Table[Row]) All() []Row {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.AppendSeq(make([]Row, 0, len(t.rows)), maps.Values(t.rows))
}

// In returns the rows of a group, in the order of their keys.
func (t *Table[Row]) In(group string) (rows []Row) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, key := range slices.Sorted(maps.Keys(t.groups[group])) {
		rows = append(rows, t.rows[key])
	}
	return rows
}

// Put adds or replaces a row.
func (t *Table[Row]) Put(key string, row Row) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.remove(key)
	t.add(key, row)
}

func (t *Table[Row]) delete(key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.remove(key)
}

func (t *Table[Row]) replace(rows map[string]Row) {
	t.mu.Lock()
	defer t.mu.Unlock()
	clear(t.rows)
	clear(t.groups)
	for key, row := range rows {
		t.add(key, row)
	}
}

func (t *Table[Row]) add(key string, row Row) {
	t.rows[key] = row
	for _, group := range t.groupsOf(row) {
		if t.groups[group] == nil {
			t.groups[group] = map[string]struct{}{}
		}
		t.groups[group][key] = struct{}{}
	}
}

func (t *Table[Row]) remove(key string) {
	row, found := t.rows[key]
	if !found {
		return
	}
	delete(t.rows, key)
	for _, group := range t.groupsOf(row) {
		if delete(t.groups[group], key); len(t.groups[group]) == 0 {
			delete(t.groups, group)
		}
	}
}
