// Command image packs the programs of each architecture into one container image, with no engine. It writes an OCI layout.
package main

import (
	"flag"
	"log"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"gracebridge/internal/scratchimage"
)

func main() {
	bin := flag.String("bin", "", "the directory that has the programs of each architecture below it")
	out := flag.String("out", "", "the directory to write")
	version := flag.String("version", "", "the image's tag")
	flag.Parse()
	if err := run(*bin, *out, *version, flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(bin, out, version string, arches []string) error {
	index := mutate.IndexMediaType(empty.Index, types.DockerManifestList)
	for _, arch := range arches {
		dir := filepath.Join(bin, arch)
		archive, err := scratchimage.Programs(dir+"/gracebridge", dir+"/gracebridge-runc", dir+"/kubectl-gracebridge")
		if err != nil {
			return err
		}
		image, err := scratchimage.New(archive, arch, v1.Config{
			Entrypoint: []string{"/gracebridge"},
			Labels:     map[string]string{"org.opencontainers.image.title": "gracebridge", "org.opencontainers.image.version": version},
		})
		if err != nil {
			return err
		}
		platform := &v1.Platform{OS: "linux", Architecture: arch}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}})
	}
	written, err := layout.Write(out, empty.Index)
	if err != nil {
		return err
	}
	return written.AppendIndex(index, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": version}))
}
