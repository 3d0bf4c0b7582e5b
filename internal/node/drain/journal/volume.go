package journal

import (
	"cmp"
	"slices"

	"gracebridge/internal/node/drain/clock"
	"gracebridge/internal/report"
)

// Volume returns the record of a mount, which is zero if the drain has not touched it.
func (j *Journal) Volume(path string) report.Volume {
	return read(j, func(s *State) report.Volume { return *cmp.Or(s.volume(path), &report.Volume{}) })
}

func (s *State) volume(path string) *report.Volume {
	if i := slices.IndexFunc(s.Volumes, func(v report.Volume) bool { return v.Path == path }); i >= 0 {
		return &s.Volumes[i]
	}
	return nil
}

// SetVolume records how far the release of a mount has got.
func (s *State) SetVolume(volume report.Volume) {
	if known := s.volume(volume.Path); known != nil {
		*known = volume
	} else {
		s.Volumes = append(s.Volumes, volume)
	}
}

// Attachment returns the record of a pod's volume, which it adds if need be.
func (s *State) Attachment(podUID, volume string) *Attachment {
	i := slices.IndexFunc(s.Attachments, func(a Attachment) bool { return a.PodUID == podUID && a.Volume == volume })
	if i < 0 {
		i = len(s.Attachments)
		s.Attachments = append(s.Attachments, Attachment{PodUID: podUID, Volume: volume})
	}
	return &s.Attachments[i]
}

// Free records that another node may attach a pod's volume.
func (s *State) Free(podUID, volume string, now clock.Instant) {
	if a := s.Attachment(podUID, volume); a.Free == 0 {
		a.Free, s.Took = now, now.Sub(s.Origin)
	}
}
