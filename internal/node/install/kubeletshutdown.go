package install

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	yamlnode "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"

	"gracebridge/internal/node/host"
)

// Turning off kubelet's own graceful shutdown is the last edit to kubelet's files. Each
// run undoes it in memory, plans the edits for the proxy, and then makes it again if it
// is still wanted. So the two can be turned on and off in any order.

// shutdownEdit is a file from which install has removed kubelet's shutdown settings.
type shutdownEdit struct {
	Original []byte `json:"original"`
	// Written is a digest of what install wrote in its place.
	Written string `json:"written"`
}

var shutdownKeys = []string{"shutdownGracePeriod", "shutdownGracePeriodCriticalPods", "shutdownGracePeriodByPodPriority"}

// withoutShutdownEdits returns kubelet's files as they would be without those edits. A
// file that someone has changed since keeps the changes, and gets only the settings back.
func withoutShutdownEdits(r record) (view, error) {
	files := view{}
	for path, edit := range r.KubeletShutdown {
		current, err := readFile(path)
		switch {
		case err != nil:
			return nil, err
		case current == nil:
		case digest(current.content) == edit.Written:
			files[path] = &file{content: edit.Original}
		default:
			if current.content, err = withShutdownKeys(current.content, edit.Original); err != nil {
				return nil, fmt.Errorf("put kubelet's shutdown settings back in %s: %w", path, err)
			}
			files[path] = current
		}
	}
	return files, nil
}

// planKubelet fills in every change to kubelet's files.
func (in *Installer) planKubelet(ctx context.Context, t *transition, machine host.Layout) (err error) {
	if t.unedited, err = withoutShutdownEdits(t.record); err != nil {
		return err
	}
	if t.endpoint, err = in.planEndpoint(ctx, t, machine); err != nil {
		return err
	}
	wanted := maps.Clone(t.unedited)
	for _, c := range t.endpoint {
		wanted[c.path] = c.after
	}
	if t.record.ReplaceKubeletShutdown {
		if err := in.removeShutdownSettings(wanted, t, machine); err != nil {
			return err
		}
	}
	t.kubelet, err = changesTo(wanted)
	return err
}

func (in *Installer) removeShutdownSettings(wanted view, t *transition, machine host.Layout) error {
	r := &t.record
	paths := slices.Collect(maps.Keys(r.KubeletShutdown))
	switch {
	case machine.Combined() && machine.Kubelet != nil && len(machine.Kubelet.ShutdownFiles) > 0:
		return fmt.Errorf("%s is both kubelet and the runtime, so --replace-kubelet-shutdown would restart the runtime: "+
			"turn the setting off in your distribution's configuration", machine.KubeletUnit)
	case machine.Kubelet != nil:
		for _, path := range machine.Kubelet.ShutdownFiles {
			// A link stays a link.
			resolved, err := filepath.EvalSymlinks(in.Paths.Host(path))
			if err != nil {
				return err
			}
			paths = append(paths, resolved)
		}
	case len(paths) == 0:
		return errors.New("--replace-kubelet-shutdown needs a running kubelet process, to find its configuration files")
	}
	slices.Sort(paths)

	edits := map[string]shutdownEdit{}
	for _, path := range slices.Compact(paths) {
		repointed := slices.ContainsFunc(t.endpoint, func(c change) bool { return c.path == path })
		// A file that someone has rewritten with the settings still off is no reason to restart kubelet.
		if earlier, edited := r.KubeletShutdown[path]; edited && !setsShutdown(path) && !repointed {
			edits[path] = earlier
			delete(wanted, path)
			continue
		}
		original, err := wanted.read(path)
		if err != nil {
			return err
		} else if original == nil {
			continue
		}
		edited, err := withoutShutdownKeys(original.content)
		if err != nil {
			return fmt.Errorf("take kubelet's shutdown settings out of %s: %w", path, err)
		}
		wanted[path], edits[path] = &file{content: edited}, shutdownEdit{original.content, digest(edited)}
	}
	r.KubeletShutdown = edits
	return nil
}

func setsShutdown(path string) bool {
	var settings host.KubeletSettings
	content, _ := os.ReadFile(path)
	return yaml.Unmarshal(content, &settings) == nil && settings.SetsShutdown()
}

func withoutShutdownKeys(content []byte) ([]byte, error) {
	return editSettings(content, func(pairs []*yamlnode.Node) []*yamlnode.Node { return pick(pairs, false) })
}

// withShutdownKeys copies the shutdown settings from original, unless content has its own.
func withShutdownKeys(content, original []byte) ([]byte, error) {
	_, from, err := parseSettings(original)
	if err != nil {
		return nil, err
	}
	return editSettings(content, func(pairs []*yamlnode.Node) []*yamlnode.Node {
		if len(pick(pairs, true)) > 0 {
			return pairs
		}
		return append(pairs, pick(from.Content, true)...)
	})
}

// pick takes a mapping's keys and values in turn. It returns either the shutdown settings or the others.
func pick(pairs []*yamlnode.Node, shutdown bool) (picked []*yamlnode.Node) {
	for pair := range slices.Chunk(pairs, 2) {
		if slices.Contains(shutdownKeys, pair[0].Value) == shutdown {
			picked = append(picked, pair...)
		}
	}
	return picked
}

func parseSettings(content []byte) (document, mapping *yamlnode.Node, _ error) {
	document = new(yamlnode.Node)
	if err := yamlnode.Unmarshal(content, document); err != nil {
		return nil, nil, err
	}
	if len(document.Content) == 0 || document.Content[0].Kind != yamlnode.MappingNode {
		return nil, nil, errors.New(`expected "key: value" lines`)
	}
	return document, document.Content[0], nil
}

// editSettings adds or removes top-level settings. YAML keeps its comments, and JSON stays JSON.
func editSettings(content []byte, edit func(pairs []*yamlnode.Node) []*yamlnode.Node) ([]byte, error) {
	document, mapping, err := parseSettings(content)
	if err != nil {
		return nil, err
	}
	before := len(mapping.Content)
	mapping.Content = edit(mapping.Content)
	if len(mapping.Content) == before {
		return content, nil
	}
	var text bytes.Buffer
	encoder := yamlnode.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := encoder.Encode(document); err != nil {
		return nil, err
	}
	// This also fails if a removed setting had an anchor that another one uses.
	asJSON, err := yaml.YAMLToJSON(text.Bytes())
	if err == nil && json.Valid(content) {
		text.Reset()
		err = json.Indent(&text, append(asJSON, '\n'), "", "    ")
	}
	return text.Bytes(), err
}
