package owner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"google.golang.org/grpc/status"

	"github.com/host-authority/host-authority/internal/base/printable"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// quietTime is how long a page is on show, with no key pressed, before a key counts.
const quietTime = 750 * time.Millisecond

const (
	ctrlC = 3
	ctrlD = 4
	bell  = "\a"
)

var (
	errQuit = errors.New("the owner left the dialog")
	errGone = errors.New("the request ended")

	answerKeys = map[byte]pb.Answer{
		'o': pb.Answer_ANSWER_ONCE, 'a': pb.Answer_ANSWER_ALWAYS, 'd': pb.Answer_ANSWER_DENY,
	}
)

// dialog shows one request at a time. Three things keep a key from landing on
// a request that the owner has not seen: an answer names the id on show; no key
// counts until all of the request has been shown and the keyboard has then been
// quiet; and when a request ends unanswered, only Enter brings on the next.
type dialog struct {
	ctx    context.Context
	screen io.Writer
	size   func() (columns, rows int)
	answer func(id string, answer pb.Answer) (*pb.Approval, error)
	keys   chan byte // 0 for several bytes at once, such as a paste or an arrow
	news   chan *pb.Approval

	queue []*pb.Approval // pending and not yet shown
	shown *pb.Approval
}

func runDialog(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) error {
	keyboard := int(os.Stdin.Fd())
	if !term.IsTerminal(keyboard) || !term.IsTerminal(int(os.Stdout.Fd())) {
		return errors.New("the dialog needs a terminal; in a script, use approvals list, watch, approve and deny")
	}
	cooked, err := term.MakeRaw(keyboard)
	if err != nil {
		return err
	}
	defer term.Restore(keyboard, cooked) //nolint:errcheck // a terminal that is gone needs no restoring

	ctx, end := context.WithCancelCause(cmd.Context())
	defer end(nil)
	d := &dialog{
		ctx: ctx, screen: os.Stdout, size: screenSize, keys: make(chan byte, 1), news: make(chan *pb.Approval),
		answer: func(id string, answer pb.Answer) (*pb.Approval, error) {
			request := &pb.AnswerApprovalRequest{Id: id, Answer: answer, Via: "authority approvals"}
			response, err := admin.AnswerApproval(ctx, request)
			return response.GetApproval(), err
		},
	}
	go func() { end(d.readKeys(os.Stdin)) }()
	go func() {
		end(followApprovals(ctx, admin, func(a *pb.Approval) error {
			select {
			case d.news <- a:
			case <-ctx.Done():
			}
			return nil
		}))
	}()
	for err == nil {
		err = d.next()
	}
	d.say("")
	if errors.Is(err, errQuit) || cmd.Context().Err() != nil {
		return nil
	}
	return err
}

func screenSize() (columns, rows int) {
	columns, rows, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil || columns == 0 || rows == 0 {
		return 80, 24
	}
	return columns, rows
}

func (d *dialog) readKeys(keyboard io.Reader) error {
	var typed [256]byte
	for {
		n, err := keyboard.Read(typed[:])
		switch {
		case err != nil, slices.Contains(typed[:n], ctrlC), slices.Contains(typed[:n], ctrlD):
			return errQuit
		case n == 1:
			d.keys <- typed[0]
		default:
			d.keys <- 0
		}
	}
}

// next waits for a request and sees it through.
func (d *dialog) next() error {
	if len(d.queue) == 0 {
		d.say("Waiting for requests. Press q to quit.")
	}
	for len(d.queue) == 0 {
		if _, _, err := d.listen(nil); err != nil {
			return err
		}
	}
	d.shown, d.queue = d.queue[0], d.queue[1:]
	err := d.ask()
	d.shown = nil
	if errors.Is(err, errGone) {
		_, err = d.prompt("Press Enter to go on. ", "\r\n")
	}
	return err
}

func (d *dialog) ask() (err error) {
	a := d.shown
	columns, rows := d.size()
	lines := questionRows(a, columns)

	choices, keys := "Allow [o]nce, [a]lways, or [d]eny? ", "oad"
	if a.GetLasting() {
		choices, keys = "Allow [o]nce, or [d]eny? ", "od"
	}
	var key byte
	const promptRows = 2
	for page := range slices.Chunk(lines, max(rows-promptRows, 1)) {
		d.say(strings.Join(page, "\n"))
		if lines = lines[len(page):]; len(lines) == 0 {
			key, err = d.prompt(choices, keys)
		} else {
			key, err = d.prompt("There is more: [space] to read on, or [d]eny. ", " d")
		}
		if err != nil {
			return err
		}
		if key != ' ' {
			break
		}
	}
	answered, err := d.answer(a.GetId(), answerKeys[key])
	if err != nil {
		d.say("That answer did not count: " + status.Convert(err).Message())
		return errGone
	}
	d.say(ending(answered))
	return nil
}

// prompt returns one of the accepted keys, pressed while the prompt was on
// show. Any other key means that the owner is typing something else, so the
// prompt goes away until they stop.
func (d *dialog) prompt(text, accepted string) (byte, error) {
	const clearLine = "\r\x1b[K"
	quiet := time.NewTimer(quietTime)
	defer quiet.Stop()
	for armed := false; ; {
		key, what, err := d.listen(quiet.C)
		switch {
		case err != nil:
			return 0, err
		case what == heardSilence:
			armed = true
			d.print(text)
		case what == heardKey:
			d.print(clearLine)
			if armed && strings.IndexByte(accepted, key) >= 0 { // check: key-only-after-silence
				return key, nil
			}
			armed = false
			quiet.Reset(quietTime)
		}
	}
}

type heard int

const (
	heardNews heard = iota
	heardKey
	heardSilence
)

// listen waits for one thing to happen, and keeps the queue up to date.
func (d *dialog) listen(quiet <-chan time.Time) (byte, heard, error) {
	select {
	case <-d.ctx.Done():
		return 0, heardNews, context.Cause(d.ctx)
	case <-quiet:
		if len(d.keys) > 0 { // pressed before the prompt, though not yet read
			<-d.keys
			return 0, heardKey, nil
		}
		return 0, heardSilence, nil
	case key := <-d.keys:
		if key == 'q' {
			return 0, heardKey, errQuit
		}
		return key, heardKey, nil
	case a := <-d.news:
		d.queue = slices.DeleteFunc(d.queue, func(queued *pb.Approval) bool { return queued.GetId() == a.GetId() })
		if isPending(a) {
			d.queue = append(d.queue, a)
			d.print(bell)
		} else if a.GetId() == d.shown.GetId() {
			d.say("\n" + ending(a))
			return 0, heardNews, errGone
		}
		return 0, heardNews, nil
	}
}

func (d *dialog) say(text string) {
	d.print(strings.ReplaceAll(printable.Text(text)+"\n", "\n", "\r\n"))
}

func (d *dialog) print(text string) { _, _ = io.WriteString(d.screen, text) }

// questionRows is a pending request as the owner reads it.
func questionRows(a *pb.Approval, columns int) []string {
	until := a.GetExpiresAt().AsTime().Local().Format(time.TimeOnly)
	return wrap(fmt.Sprintf("\nRequest %s, until %s\n%s%s", a.GetId(), until, a.GetText(), a.GetAlwaysText()), columns)
}

// wrap breaks text into rows that the terminal need not break, so that no part
// of an argument can start a row and pass for a line of the question.
func wrap(text string, columns int) (rows []string) {
	const continued = "          | "
	columns = max(columns, len(continued)+2)
	for line := range strings.SplitSeq(text, "\n") {
		var row strings.Builder
		width := 0
		for _, r := range line {
			cells := min(utf8.RuneLen(r), 2) // no character takes more
			if width+cells > columns {
				rows = append(rows, row.String())
				row.Reset()
				width, _ = row.WriteString(continued)
			}
			row.WriteRune(r)
			width += cells
		}
		rows = append(rows, row.String())
	}
	return rows
}
