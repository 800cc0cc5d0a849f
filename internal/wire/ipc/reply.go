package ipc

import (
	"errors"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// SchemaVersion is the version of every payload and reply.
const SchemaVersion = 1

// MaxReplyBytes is the most that a client reads of a reply.
const MaxReplyBytes = 2 << 20

const replyPrefix = "_script_result_"

// ReplyName is the entry of a session's input directory that answers id.
func ReplyName(id string) string { return replyPrefix + id + ".json" }

// ReplyID is the inverse of ReplyName. It reports whether name has that form.
func ReplyID(name string) (id string, isReply bool) {
	rest, hasPrefix := strings.CutPrefix(name, replyPrefix)
	id, hasSuffix := strings.CutSuffix(rest, ".json")
	return id, hasPrefix && hasSuffix
}

// Reply is a reply file, other than a cancellation's Receipt. It has either an
// Error or Data. The host encodes Data from a Go value, and a client gets a
// Reply[jsontext.Value] from ParseReply.
type Reply[Data any] struct {
	SchemaVersion int `json:"schema_version"`
	// Status is the HTTP status of a Tessie request.
	Status int  `json:"status,omitzero"`
	Data   Data `json:"data,omitzero"`
	// DispatchedAtEpoch is when a control was sent, in Unix seconds.
	DispatchedAtEpoch *float64 `json:"dispatched_at_epoch,omitzero"`
	Error             *Failure `json:"error,omitzero"`
}

// RawReply is a Reply whose data is still JSON.
type RawReply = Reply[jsontext.Value]

// Failure is the error of a reply.
type Failure struct {
	Code    refusal.Code `json:"code"`
	Message string       `json:"message"`
}

// Refused is the reply that carries code and its fixed message.
func Refused(code refusal.Code) RawReply {
	return RawReply{SchemaVersion: SchemaVersion, Error: &Failure{Code: code, Message: code.Message()}}
}

// Answered is the reply that carries data.
func Answered[Data any](data Data) Reply[*Data] {
	return Reply[*Data]{SchemaVersion: SchemaVersion, Data: &data}
}

// ParseReply reads any reply file. A refusal is a reply, not an error. A
// Receipt is returned whole as the Data.
func ParseReply(file []byte) (RawReply, error) {
	var reply struct {
		RawReply
		Outcome string `json:"outcome"`
	}
	if err := json.Unmarshal(file, &reply); err != nil {
		return RawReply{}, err
	}
	if reply.Outcome != "" {
		reply.Data = file
	}
	switch {
	case reply.SchemaVersion != SchemaVersion:
		return RawReply{}, errors.New("the reply's schema_version is not 1")
	case (reply.Error == nil) == (reply.Data == nil):
		return RawReply{}, errors.New("the reply must have either data or an error")
	}
	return reply.RawReply, nil
}
