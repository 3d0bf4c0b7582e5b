package config

import (
	"cmp"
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

// ErrDetected is in the error for a damaged detected.yaml. The configuration that comes with that error is the file's own, and can be used.
var ErrDetected = errors.New("'gracebridge install' writes that file again")

func (f File) lastGood() string { return filepath.Join(f.Paths.StateDir, "last-good-config.yaml") }

func (f File) lastGoodDetected() string {
	return filepath.Join(f.Paths.StateDir, "last-good-detected.yaml")
}

// Copies returns the paths of the last good files.
func (f File) Copies() []string { return []string{f.lastGood(), f.lastGoodDetected()} }

// Load reads the file. Only at its default path may it be missing.
func (f File) Load() (Config, error) {
	detected, detectedErr := f.detected()
	c, _, err := f.read(f.Paths.Config, detected)
	return c, cmp.Or(err, detectedErr)
}

// LoadOrFallBack always returns a usable configuration. If the file cannot be used, that
// is the last good one or the defaults, and the error says which and why.
func (f File) LoadOrFallBack() (Config, error) {
	c, err := f.Load()
	if err == nil || errors.Is(err, ErrDetected) || IsFlaw(err) {
		return c, err
	}
	detected, _ := f.detected()
	if c, _, copyErr := f.read(f.lastGood(), detected); copyErr == nil || IsFlaw(copyErr) {
		return c, fmt.Errorf("%w; using the last good configuration", err)
	}
	c, detectedErr := Parse(nil, detected)
	if detectedErr != nil {
		c = Default()
	}
	return c, fmt.Errorf("%w; using the defaults", err)
}

// Remember keeps the file and detected.yaml as the last good ones, if they are good.
func (f File) Remember() error {
	detected, detectedErr := f.detected()
	_, content, err := f.read(f.Paths.Config, detected)
	if err != nil {
		return err
	}
	var detectedText []byte
	if detected != (Detected{}) {
		detectedText = detected.Text()
	}
	return errors.Join(detectedErr, keep(f.lastGood(), content), keep(f.lastGoodDetected(), detectedText))
}

func keep(path string, content []byte) error {
	if safefile.Holds(path, content) {
		return nil
	}
	if len(content) == 0 {
		return safefile.Remove(path)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return safefile.Write(path, content, 0o600)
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

func (f File) read(path string, detected Detected) (Config, []byte, error) {
	content, err := f.content(path)
	if err != nil {
		return Config{}, nil, err
	}
	c, err := Parse(content, detected)
	if (err == nil || IsFlaw(err)) && f.Check != nil {
		err = cmp.Or(f.Check(c), err)
	}
	if err != nil {
		return c, nil, fmt.Errorf("%s: %w", path, err)
	}
	return c, content, nil
}

// detected returns the last good values with its error, or none.
func (f File) detected() (Detected, error) {
	detected, err := f.readDetected(f.Paths.Detected())
	if err != nil {
		detected, _ = f.readDetected(f.lastGoodDetected())
		return detected, fmt.Errorf("%w; %w", err, ErrDetected)
	}
	return detected, nil
}

func (f File) readDetected(path string) (detected Detected, _ error) {
	content, err := f.content(path)
	if err != nil {
		return Detected{}, err
	}
	if err := decode(content, &detected); err != nil {
		return Detected{}, fmt.Errorf("%s: %w", path, err)
	}
	return detected, nil
}
