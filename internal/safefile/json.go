package safefile

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// ReadJSON is Read for a value that WriteJSON has stored. It returns nil, and no error, if there is no such file.
func ReadJSON[T any](path string, size int64) (*T, error) {
	content, err := Read(path, size)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	value := new(T)
	if err == nil {
		err = json.Unmarshal(content, value)
	}
	if err != nil {
		return nil, err
	}
	return value, nil
}

// WriteJSON stores a value where only its owner can read it, and makes the folder if need be.
func WriteJSON[T any](path string, value T) error { return writeJSON(path, value, 0o755, Write) }

// WriteJSONDurably is WriteJSON for what a power cut must not take back. Only the owner may list a folder that it makes.
func WriteJSONDurably[T any](path string, value T) error {
	return writeJSON(path, value, 0o700, WriteDurably)
}

func writeJSON[T any](path string, value T, folder fs.FileMode, write func(string, []byte, fs.FileMode) error) error {
	content, err := json.Marshal(value)
	if err != nil || Holds(path, content) {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), folder); err != nil {
		return err
	}
	return write(path, content, 0o600)
}
