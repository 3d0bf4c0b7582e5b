// Command image packs the programs into a container image, with no engine.
package main

import (
	"errors"
	"flag"
	"log"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"gracebridge/internal/scratchimage"
)

func main() {
	bin, arch := flag.String("bin", "bin", "the programs' directory"), flag.String("arch", "amd64", "their architecture")
	tag, out := flag.String("tag", "", "the image's name"), flag.String("out", "", "the archive to write")
	flag.Parse()
	if err := run(*bin, *arch, *tag, *out); err != nil {
		log.Fatal(err)
	}
}

func run(bin, arch, tag, out string) error {
	reference, err := name.NewTag(tag)
	if err != nil {
		return err
	}
	archive, err := scratchimage.Programs(filepath.Join(bin, "gracebridge"), filepath.Join(bin, "gracebridge-runc"))
	if err != nil {
		return err
	}
	image, err := scratchimage.New(archive, arch, v1.Config{Entrypoint: []string{"/gracebridge"}})
	if err != nil {
		return err
	}
	return errors.Join(os.MkdirAll(filepath.Dir(out), 0o755), tarball.WriteToFile(out, reference, image))
}
