package journal

import (
	"slices"

	"gracebridge/internal/report"
)

// Attachment is a pod's claim on a volume that only so many nodes can attach.
type Attachment struct {
	PodUID, Volume string
	// ID is the same for every pod that has the volume. Name is the one in the Node's volumesInUse, if that is known.
	ID, Name string
	// Released is set once the node no longer uses the volume, and Free once the API server knows that.
	Released bool
	Free     Instant
}

// Volume returns the record of a mount, which is zero if the drain has not touched it.
func (j *Journal) Volume(path string) report.Volume {
	j.mu.Lock()
	defer j.mu.Unlock()
	if i := j.volume(path); i >= 0 {
		return j.state.Volumes[i]
	}
	return report.Volume{}
}

func (j *Journal) volume(path string) int {
	return slices.IndexFunc(j.state.Volumes, func(v report.Volume) bool { return v.Path == path })
}

// SetVolume records how far the release of a mount has got.
func (j *Journal) SetVolume(volume report.Volume) {
	j.work(func(s *State) {
		if i := j.volume(volume.Path); i >= 0 {
			s.Volumes[i] = volume
		} else {
			s.Volumes = append(s.Volumes, volume)
		}
	})
	// An unmount outlives a drain that is killed, and the next process must know to look for it.
	if volume.Outcome == report.Running {
		j.flush()
	}
}

// AddAttachment keeps how far a pod's volume has got, if the journal has it already.
func (j *Journal) AddAttachment(a Attachment) {
	j.change(func(s *State) {
		i := slices.IndexFunc(s.Attachments, func(known Attachment) bool { return known.PodUID == a.PodUID && known.Volume == a.Volume })
		if i < 0 {
			s.Attachments = append(s.Attachments, a)
		} else if a.ID != "" {
			s.Attachments[i].ID, s.Attachments[i].Name = a.ID, a.Name
		}
	})
}

// Released records that no pod uses the volume with that ID, and that nothing of it is mounted.
func (j *Journal) Released(id string) {
	j.change(func(s *State) {
		for i, a := range s.Attachments {
			s.Attachments[i].Released = a.Released || a.ID == id
		}
	})
	// An unmounted iSCSI or Fibre Channel volume leaves no trace for a later process to find.
	j.flush()
}

// Freed records that another node may attach a pod's volume.
func (j *Journal) Freed(podUID, volume string) {
	j.change(func(s *State) {
		for i, a := range s.Attachments {
			if a.PodUID == podUID && a.Volume == volume && a.Free == 0 {
				s.Attachments[i].Free, s.Took = j.Now(), j.Now().Sub(s.Origin)
			}
		}
	})
}
