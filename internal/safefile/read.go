package safefile

import (
	"fmt"
	"io"
	"os"
	"syscall"
)

// ReadAll reads all of r, or refuses it if it is longer than size bytes.
func ReadAll(r io.Reader, size int64) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(r, size+1))
	if err != nil {
		return nil, err
	}
	if int64(len(content)) > size {
		return nil, fmt.Errorf("larger than the limit of %d KiB", size>>10)
	}
	return content, nil
}

// Read returns the content of a file, or refuses one that is longer than size bytes.
func Read(path string, size int64) ([]byte, error) {
	// Without O_NONBLOCK, a named pipe in the file's place would block for ever.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := ReadAll(file, size)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return content, nil
}
