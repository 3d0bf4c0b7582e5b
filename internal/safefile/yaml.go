package safefile

import (
	"fmt"

	"go.yaml.in/yaml/v3"
)

// These limit a YAML document, in which each alias counts as all that it stands for.
const (
	maxYAMLSize   = 256 << 10
	maxYAMLValues = 25_000
)

// ReadYAML is Read for a file that a YAML library will decode. It leaves bad syntax for that library to report.
func ReadYAML(path string) ([]byte, error) {
	content, err := Read(path, maxYAMLSize)
	var document yaml.Node
	if err == nil && yaml.Unmarshal(content, &document) == nil {
		if err := CheckYAML(&document); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	return content, err
}

// CheckYAML refuses a document that would take too much memory or time to decode. The
// YAML libraries limit only the share of its values that come from aliases.
func CheckYAML(document *yaml.Node) error {
	size, values := 0, 0
	for pending := []*yaml.Node{document}; len(pending) > 0; {
		node := pending[len(pending)-1]
		if node.Alias != nil {
			node = node.Alias
		}
		pending, size, values = append(pending[:len(pending)-1], node.Content...), size+len(node.Value), values+len(node.Content)
		switch {
		case size > maxYAMLSize:
			return fmt.Errorf("with its aliases expanded, it is larger than the limit of %d KiB", maxYAMLSize>>10)
		case values > maxYAMLValues:
			return fmt.Errorf("with its aliases expanded, it has more than the limit of %d values", maxYAMLValues)
		}
	}
	return nil
}
