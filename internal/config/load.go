package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"gracebridge/internal/safefile"
)

// MaxFileSize limits the configuration file.
const MaxFileSize = 64 << 10

// File is a node's configuration file and its last good copy.
type File struct {
	Paths Paths
	// Check, if set, rejects what this package cannot.
	Check func(Config) error
}

func (f File) lastGood() string { return filepath.Join(f.Paths.StateDir, "last-good-config.yaml") }

// Load reads the file. Only at its default path may it be missing.
func (f File) Load() (Config, error) {
	c, _, err := f.read(f.Paths.Config)
	return c, err
}

// LoadOrFallBack always returns a usable configuration. If the file is bad, that
// is the last good one or the defaults, and the error says which and why.
func (f File) LoadOrFallBack() (Config, error) {
	c, err := f.Load()
	if err == nil {
		return c, nil
	}
	if c, _, copyErr := f.read(f.lastGood()); copyErr == nil {
		return c, fmt.Errorf("%w; using the last good configuration", err)
	}
	c, detectedErr := f.parse(f.Paths.Config, nil)
	if detectedErr != nil {
		c = Default()
	}
	return c, fmt.Errorf("%w; using the defaults", err)
}

// Remember keeps the file as the last good one, if it is good.
func (f File) Remember() error {
	_, content, err := f.read(f.Paths.Config)
	if err != nil || safefile.Holds(f.lastGood(), content) {
		return err
	}
	if len(content) == 0 {
		return safefile.Remove(f.lastGood())
	}
	if err := os.MkdirAll(f.Paths.StateDir, 0o700); err != nil {
		return err
	}
	return safefile.Write(f.lastGood(), content, 0o600)
}

// Content returns the file's text, or nil if the default file does not exist.
func (f File) Content() ([]byte, error) { return f.content(f.Paths.Config) }

func (f File) content(path string) ([]byte, error) {
	content, err := safefile.Read(path, MaxFileSize)
	if optional := path == PathsUnder(f.Paths.Root).Config || path == f.Paths.Detected(); optional && errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return content, err
}

func (f File) read(path string) (Config, []byte, error) {
	content, err := f.content(path)
	if err != nil {
		return Config{}, nil, err
	}
	c, err := f.parse(path, content)
	return c, content, err
}

func (f File) detected() (detected Detected, _ error) {
	content, err := f.content(f.Paths.Detected())
	if err != nil {
		return detected, err
	}
	if err := decode(content, &detected); err != nil {
		return Detected{}, fmt.Errorf("%s: %w", f.Paths.Detected(), err)
	}
	return detected, nil
}

// parse takes the path only to name it in an error.
func (f File) parse(path string, content []byte) (Config, error) {
	detected, err := f.detected()
	if err != nil {
		return Config{}, err
	}
	c, err := Parse(content, detected)
	if err == nil && f.Check != nil {
		err = f.Check(c)
	}
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}
