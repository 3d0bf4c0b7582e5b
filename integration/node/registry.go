package node

import (
	"bytes"
	"io"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// AddImage puts an image in the node's registry.
func (f Files) AddImage(reference string, image v1.Image) error {
	const root = "/srv/registry/"
	addBlob := func(content []byte) error {
		digest, _, err := v1.SHA256(bytes.NewReader(content))
		f[root+"blobs/"+digest.String()] = Text(string(content))
		return err
	}
	layers, err := image.Layers()
	if err != nil {
		return err
	}
	readers := []func() ([]byte, error){image.RawConfigFile, image.RawManifest}
	for _, layer := range layers {
		readers = append(readers, func() ([]byte, error) {
			blob, err := layer.Compressed()
			if err != nil {
				return nil, err
			}
			defer blob.Close()
			return io.ReadAll(blob)
		})
	}
	for _, read := range readers {
		content, err := read()
		if err == nil {
			err = addBlob(content)
		}
		if err != nil {
			return err
		}
	}
	manifest, err := image.RawManifest()
	repository, tag, _ := strings.Cut(strings.TrimPrefix(reference, Registry+"/"), ":")
	f[root+"v2/"+repository+"/manifests/"+tag] = Text(string(manifest))
	return err
}
