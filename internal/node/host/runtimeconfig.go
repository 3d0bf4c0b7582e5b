package host

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"gracebridge/internal/config"
	"gracebridge/internal/safefile"
)

// RuntimeConfig is what we need to know of the runtime's files, which we never edit.
type RuntimeConfig struct {
	// Version is that of containerd's file, or zero.
	Version int64
	// NamesUs lists the files that name our wrapper or our hook.
	NamesUs []string
	// Wildcards lists the settings that let a pod's author set systemd properties.
	Wildcards []string
}

// ReadRuntimeConfig reads the files at the usual paths, the main one if it is
// elsewhere, and those that they refer to.
func ReadRuntimeConfig(paths config.Paths, mainFile string) (RuntimeConfig, error) {
	r := runtimeConfigReader{paths: paths}
	r.readAll(mainFile)
	for _, pattern := range known(func(d Distribution) []string { return d.RuntimeConfig }) {
		r.readAll(pattern)
	}
	slices.Sort(r.Wildcards)
	return r.RuntimeConfig, errors.Join(r.errs...)
}

type runtimeConfigReader struct {
	RuntimeConfig
	paths config.Paths
	seen  []string
	errs  []error
}

func (r *runtimeConfigReader) readAll(pattern string) {
	if pattern == "" {
		return
	}
	matches, _ := filepath.Glob(r.paths.Host(pattern))
	for _, match := range matches {
		if !slices.Contains(r.seen, match) {
			r.seen = append(r.seen, match)
			r.read(filepath.Join("/", strings.TrimPrefix(match, r.paths.Root)))
		}
	}
}

func (r *runtimeConfigReader) read(file string) {
	content, err := safefile.Read(r.paths.Host(file), maxConfigSize)
	if err != nil {
		if errors.Is(err, fs.ErrPermission) {
			r.errs = append(r.errs, err)
		}
		return
	}
	// This searches the text, so that it also works for a template or a file with a typo.
	for line := range bytes.Lines(content) {
		code, _, _ := bytes.Cut(line, []byte("#"))
		if bytes.Contains(code, []byte("gracebridge-runc")) || bytes.Contains(code, []byte("gracebridge-crun")) {
			r.NamesUs = append(r.NamesUs, file)
			break
		}
	}
	if ext := filepath.Ext(file); ext == ".json" || ext == ".tmpl" {
		return
	}
	var table map[string]any
	if err := toml.Unmarshal(content, &table); err != nil {
		r.errs = append(r.errs, fmt.Errorf("%s: %w", file, err))
		return
	}
	if version, ok := table["version"].(int64); ok && r.Version == 0 {
		r.Version = version
	}
	r.walk(file, "", table)
}

func (r *runtimeConfigReader) walk(file, key string, value any) {
	switch value := value.(type) {
	case map[string]any:
		for key, inner := range value {
			r.walk(file, key, inner)
		}
	case []any:
		for _, inner := range value {
			r.walk(file, key, inner)
		}
	case string:
		if (key == "imports" || key == "base_runtime_spec") && value != "" {
			if !filepath.IsAbs(value) {
				value = filepath.Join(filepath.Dir(file), value)
			}
			r.readAll(value)
		}
		if opensProperties(key, value) {
			r.Wildcards = append(r.Wildcards, fmt.Sprintf("%s: %s has %q", file, key, value))
		}
	}
}

// opensProperties reports whether an entry of an allow-list is too wide.
func opensProperties(list, entry string) bool {
	const prefix = "org.systemd.property."
	matchesAny, _ := path.Match(entry, prefix+"ExecStopPost")
	ours := strings.HasPrefix(entry, prefix)
	switch list {
	case "container_annotations":
		return matchesAny || ours && strings.ContainsAny(entry, "*?[")
	case "pod_annotations":
		// A pod's author chooses these keys, so even an exact one is theirs to set.
		return matchesAny || ours
	case "allowed_annotations":
		// CRI-O matches by prefix.
		return ours || entry != "" && strings.HasPrefix(prefix, entry)
	}
	return false
}
