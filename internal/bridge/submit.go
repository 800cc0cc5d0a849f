package bridge

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

const (
	// How often a call that gets no decision is made before the agent is told of
	// a fault: one that lost its connection, and any other.
	maxInterrupted = 16
	maxFailed      = 3
	// maxBusyAge is the age up to which a request that is refused as busy is sent
	// again. It counts from the writing, so that however many controls wait ahead
	// of a lock, the lock reaches the authority before it expires at 45 s.
	maxBusyAge = 30 * time.Second
)

// submit returns an answer for each claim of j. It fails only when the folder has ended.
func (f *folder) submit(j *job) (answers []answer, err error) {
	if j.key.queue == malformed {
		for _, c := range j.claims {
			answers = append(answers, refused(refusal.CodeOf(c.file.fault)))
		}
		// A power cut can tear a claim that was whole when it was submitted.
		return j.markUncertain(answers), nil // check: torn-claim-may-have-arrived
	}
	interrupted, failed := 0, 0
	for attempt := 0; ; attempt++ {
		answers, err = f.call(j)
		code := rpc.RefusalCode(err)
		switch {
		case err == nil:
			return j.markUncertain(answers), nil
		case code == refusal.Busy && time.Since(j.claims[0].writtenAt) < maxBusyAge:
			f.jobs.setPlaced(j, false)
		case code != "":
			a := refused(code)
			a.lookedUp = rpc.LookedUp(err)
			return j.markUncertain(slices.Repeat([]answer{a}, len(j.claims))), nil
		case f.calls.Err() != nil:
			return nil, context.Cause(f.calls)
		case errors.Is(err, errWithdrawn): // the next call asks how it ended
		case status.Code(err) == codes.Unavailable:
			f.jobs.forgetPlaces()
			interrupted++
		default:
			f.jobs.setPlaced(j, false)
			failed++
		}
		for _, c := range j.claims {
			c.mayHaveArrived = c.mayHaveArrived || code == "" // check: interrupted-call-may-have-arrived
		}
		if interrupted == maxInterrupted || failed == maxFailed {
			f.log.warn("a request was given up", "file", shorten(j.claims[0].origin), "error", shorten(err.Error()))
			return slices.Repeat([]answer{refused(refusal.Internal)}, len(j.claims)), nil
		}
		if err := backOff(f.calls, attempt); err != nil {
			return nil, err
		}
	}
}

// markUncertain answers uncertain for a repeated request that was refused before
// its id was looked up. Such a refusal says nothing of the earlier delivery, and
// an agent that took it for the outcome would cause the effect again under a new id.
func (j *job) markUncertain(answers []answer) []answer {
	for i, c := range j.claims {
		if c.mayHaveArrived && !j.key.readOnly && answers[i].refused != "" && !answers[i].lookedUp {
			answers[i] = refused(refusal.Uncertain)
		}
	}
	return answers
}

// call makes one call, once the authority is up and it is j's turn.
func (f *folder) call(j *job) ([]answer, error) {
	if limit := f.shared[j.key.queue]; limit != nil {
		if err := limit.Acquire(f.calls, 1); err != nil {
			return nil, err
		}
		defer limit.Release(1)
	}
	// The link comes first, because a turn does not outlast a restart of the authority.
	for attempt := 0; !f.link.isUp(); attempt++ {
		if err := backOff(f.calls, attempt); err != nil {
			return nil, err
		}
	}
	f.jobs.awaitTurn(j)
	// After every wait, since the folder's name may be another chat's by now.
	if err := f.persist(f.checkAttached); err != nil { // check: attached-before-call
		return nil, err
	}
	authority := client{
		AuthorityServiceClient: pb.NewAuthorityServiceClient(f.link.conn), conn: f.link.conn,
		group: f.name,
		placed: func(waitingFor string) {
			f.jobs.setPlaced(j, true)
			f.tellWait(j.claims[0], waitingFor)
		},
	}
	return f.callWhileWanted(authority, j)
}
