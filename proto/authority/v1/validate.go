// Package authorityv1 is the authority's gRPC API. The comments in the .proto
// files are its reference.
package authorityv1

import (
	"errors"

	"google.golang.org/protobuf/types/known/timestamppb"
)

// The Validate methods check the envelope that all calls of the agent service
// share. What a call asks for is checked by the power that it asks.

// Validate checks the envelope.
func (r *PolicyRequest) Validate() error { return checkEnvelope(r.GetGroup(), nil) }

// Validate checks the envelope.
func (r *RequestRequest) Validate() error { return checkEnvelope(r.GetGroup(), r.GetWrittenAt()) }

// Validate checks the envelope.
func (r *ListHarnessesRequest) Validate() error { return checkEnvelope(r.GetGroup(), nil) }

// Validate checks the envelope.
func (r *RunHarnessRequest) Validate() error { return checkEnvelope(r.GetGroup(), r.GetWrittenAt()) }

// Validate checks the envelope.
func (r *SnapshotRequest) Validate() error { return checkEnvelope(r.GetGroup(), nil) }

// Validate checks the envelope.
func (r *ScheduleTaskRequest) Validate() error { return checkEnvelope(r.GetGroup(), r.GetWrittenAt()) }

// Validate checks the envelope.
func (r *UpdateTaskRequest) Validate() error { return checkEnvelope(r.GetGroup(), r.GetWrittenAt()) }

// Validate checks the envelope.
func (r *PauseTaskRequest) Validate() error { return checkEnvelope(r.GetGroup(), r.GetWrittenAt()) }

// Validate checks the envelope.
func (r *ResumeTaskRequest) Validate() error { return checkEnvelope(r.GetGroup(), r.GetWrittenAt()) }

// Validate checks the envelope.
func (r *CancelTaskRequest) Validate() error { return checkEnvelope(r.GetGroup(), r.GetWrittenAt()) }

func checkEnvelope(group string, writtenAt *timestamppb.Timestamp) error {
	if group == "" {
		return errors.New("the call names no group")
	}
	if writtenAt != nil {
		return writtenAt.CheckValid()
	}
	return nil
}
