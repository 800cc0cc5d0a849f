package notice_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/notice"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

func TestSendDoesNotWaitForAChannelToConnect(t *testing.T) {
	c := open(t)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	_, err := c.Notices.Send(ctx, failed("a", 1))
	expect.Equal(t, errors.Is(err, notice.ErrNoChannel), true)
}
