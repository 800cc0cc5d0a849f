package owner

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/power/vehicle"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	"github.com/host-authority/host-authority/internal/upstream"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/workflow"
	"github.com/host-authority/host-authority/internal/workflow/drive"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

const unseenRace = `If you change the limit yourself, the authority leaves it alone until you enroll again.
But it looks only when it polls. A change made just before a poll, or undone between two,
goes unseen and can be overwritten.`

// figure is a flag's number, which is checked as it is given. It may end in a percent sign.
type figure struct {
	value, least, most float64
	isWhole            bool
}

func (f *figure) String() string { return strconv.FormatFloat(f.value, 'g', 6, 64) }
func (f *figure) Type() string   { return "number" }

// Set always takes zero, which stands for none.
func (f *figure) Set(text string) error {
	value, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(text, "%")), 64)
	switch inRange := value == 0 || f.least <= value && value <= f.most; {
	case err != nil || !inRange:
		return fmt.Errorf("give a number from %g to %g", f.least, f.most)
	case f.isWhole && value != math.Trunc(value):
		return errors.New("give a whole number")
	}
	f.value = value
	return nil
}

// enrollment is one run of authority charging enroll.
type enrollment struct {
	prompter
	policy.Enrollment
	// policy is the one that the questions were asked about.
	policy *policy.Policy
	cars   []workflow.Car
	// limitNow is the chosen car's charge limit, or zero if that is not known.
	limitNow int
}

func (a *app) enrollCommand() *cobra.Command {
	e := &enrollment{}
	cmd := &cobra.Command{
		Use: "enroll", Short: "Consent to calendar charging, or start it afresh after a hold",
		Long: "Ask for your figures, show the result, and put it in the policy. A flag answers its question,\n" +
			"and --yes keeps your other answers. " +
			"Each enrollment starts afresh: it ends every hold.\nA limit that a poll has raised is still put back.",
		Example: "  authority charging enroll\n  authority charging enroll --vehicle Red --daily-limit 80 --yes",
		Args:    cobra.NoArgs,
		RunE: a.withAdmin(func(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) error {
			e.cmd = cmd
			return e.run(a, admin)
		}),
	}
	flags := cmd.Flags()
	flags.BoolVar(&e.useDefaults, "yes", false, "take the suggested answers, and consent")
	flags.String("vehicle", "", "the car for your drives, by alias or VIN")
	flags.StringSlice("home", nil, "the name of your home among Tessie's saved locations")
	flags.Var(&figure{least: policy.MinDailyLimitPercent, most: 100, isWhole: true},
		"daily-limit", "an ordinary day's charge limit in percent, or 0 for whatever each car has")
	flags.Var(&figure{most: 23, isWhole: true}, "evening-hour", "the hour from which tomorrow is planned")
	flags.Var(&figure{most: 100 * policy.MaxBuffer}, "cold", "how many percent more energy to allow for cold")
	flags.Var(&figure{most: 100 * policy.MaxBuffer}, "highway", "how many percent more energy to allow for fast roads")
	flags.Var(&figure{most: policy.MaxReservePercent}, "reserve", "the percent of the battery to arrive with")
	flags.Var(&figure{most: policy.MaxChargeRateKW}, "charge-rate",
		"your charger's kW, for when the car reports none, or 0")
	return cmd
}

func (e *enrollment) run(a *app, admin pb.AdminServiceClient) error {
	draft, err := e.gather(a, admin)
	if err != nil {
		return err
	}
	if err := e.askAll(); err != nil {
		return err
	}
	if err := draft.Enroll(e.Enrollment); err != nil {
		return fmt.Errorf("nothing was changed, because of these answers:\n%w", err)
	}
	e.show()
	if !e.useDefaults && !e.confirm("Enroll?", false) {
		return errors.New("nothing was changed")
	}
	err = a.editPolicy(func(draft *policy.Draft) error { return draft.Enroll(e.Enrollment) })
	if err != nil {
		return err
	}
	e.say("Enrolled. Next, see what it would do with authority charging plan.")
	status, err := admin.DiagnoseCharging(e.cmd.Context(), &pb.DiagnoseChargingRequest{})
	printFindings(e.cmd, status.GetFindings()) // such as that nothing polls yet
	return err
}

// gather starts from the present enrollment, and finds out what is not asked.
func (e *enrollment) gather(a *app, admin pb.AdminServiceClient) (*policy.Draft, error) {
	stores, err := a.openStores()
	if err != nil {
		return nil, err
	}
	defer stores.Close()
	draft, err := policy.ReadDraft(stores.Tessie)
	if err != nil {
		return nil, err
	}
	e.policy = draft.Policy
	e.Enrollment = *cmp.Or(draft.Enrollment, &policy.Enrollment{
		HomeLabels: []string{"Home"}, EveningHour: 20, ColdBuffer: 0.15, HighwayBuffer: 0.1, ReservePercent: 10,
	})
	e.ID = ipc.NewID()
	if err := e.findOwner(admin); err != nil {
		return nil, err
	}
	zone, err := admin.Timezone(e.cmd.Context(), &pb.TimezoneRequest{Home: true})
	if err != nil {
		return nil, err
	}
	if e.HomeZone = zone.GetZone(); e.HomeZone == "" {
		return nil, errors.New("no home zone is set; run authority timezone --home ZONE first")
	}
	secrets := secret.In(stores.Authority)
	list, err := a.fetchAccount(e.cmd.Context(), upstream.Tessie(secrets), secrets)
	if err != nil {
		return nil, err
	}
	for _, v := range list.Admit(e.policy).Vehicles {
		e.cars = append(e.cars, workflow.Observe(vehicle.Car{Vehicle: v, State: list.State(v.VIN)}, time.Now()))
	}
	if len(e.cars) == 0 {
		return nil, errors.New("the policy admits no car; see authority vehicles")
	}
	return draft, nil
}

func (e *enrollment) findOwner(admin pb.AdminServiceClient) error {
	groups, err := fetchGroups(e.cmd, admin)
	if err != nil {
		return err
	}
	groups = slices.DeleteFunc(groups, func(g *pb.Group) bool {
		return g.GetTier() != group.Main.String() || e.policy.Roles[g.GetJid()] != operation.Owner
	})
	switch {
	case groups.find((*pb.Group).GetJid, e.OwnerChat) != nil:
	case len(groups) == 1:
		e.OwnerChat = groups[0].GetJid()
	default:
		return fmt.Errorf("%d main groups have the owner role, and charging needs exactly one; "+
			"see authority group list and authority policy grant", len(groups))
	}
	return nil
}

// answer asks until the flag can hold the reply, unless the flag was given.
func (e *enrollment) answer(flag, question, suggested string) {
	for flags := e.cmd.Flags(); !flags.Changed(flag) && e.err == nil; {
		if err := flags.Set(flag, e.ask(question, suggested)); err != nil && e.err == nil {
			e.say("That is not a valid answer: %v.", errors.Unwrap(err))
		}
	}
}

func (e *enrollment) answerFigure(flag, question string, suggested float64) float64 {
	e.answer(flag, question, (&figure{value: suggested}).String())
	return e.cmd.Flags().Lookup(flag).Value.(*figure).value
}

func (e *enrollment) askAll() error {
	flags := e.cmd.Flags() // its getters fail only for a flag that is not defined
	usual := cmp.Or(e.policy.DefaultVehicle, &e.cars[0].Alias)
	e.answer("vehicle", "Which car do you drive?", cmp.Or(e.DefaultVehicle, *usual))
	e.DefaultVehicle, _ = flags.GetString("vehicle")
	i, found := drive.Find(e.cars, e.DefaultVehicle)
	if !found && e.err == nil {
		return fmt.Errorf("no admitted car has the alias or VIN %q; see authority vehicles", e.DefaultVehicle)
	}
	if found && e.cars[i].Battery.Known {
		e.limitNow = e.cars[i].Battery.Value.LimitPercent
		e.say("Its charge limit is %d%% now.", e.limitNow)
	}
	if e.policy.Enrollment == nil { // under an enrollment, the present limit may be a raised one
		e.DailyLimitPercent = cmp.Or(e.limitNow, 80)
	}
	e.DailyLimitPercent = int(e.answerFigure("daily-limit",
		"What is its limit on an ordinary day, in percent?", float64(e.DailyLimitPercent)))
	e.answer("home", "What is your home called among Tessie's saved locations?", asList(e.HomeLabels))
	e.HomeLabels, _ = flags.GetStringSlice("home")
	e.EveningHour = int(e.answerFigure("evening-hour", "From which hour is tomorrow planned?", float64(e.EveningHour)))
	e.ColdBuffer = e.answerFigure("cold", "How many percent more energy do you allow for cold?", 100*e.ColdBuffer) / 100
	e.HighwayBuffer = e.answerFigure("highway", "And for fast roads?", 100*e.HighwayBuffer) / 100
	e.ReservePercent = e.answerFigure("reserve", "With how many percent do you want to arrive?", e.ReservePercent)
	e.ChargeRateKW = e.answerFigure("charge-rate",
		"How many kW does your charger give, or 0 to go by the car alone?", e.ChargeRateKW)
	if e.err != nil {
		return errors.New("stopped; nothing was changed")
	}
	return nil
}

// asList writes names as a flag of several values reads them, which is as a line of CSV.
func asList(names []string) string {
	var line strings.Builder
	_ = csv.NewWriter(&line).WriteAll([][]string{names}) // a Builder takes everything
	return strings.TrimSpace(line.String())
}

func (e *enrollment) show() {
	e.say("\nFrom %02d:00 in %s, the authority may raise the charge limit of %s for the next day's drives, unasked.",
		e.EveningHour, e.HomeZone, e.DefaultVehicle)
	e.say("It allows %.4g%% more for cold and %.4g%% more for fast roads, and a reserve of %g%%.",
		100*e.ColdBuffer, 100*e.HighwayBuffer, e.ReservePercent)
	e.say("It puts the daily limit back when they are cancelled, over with the car at %s, or over for a day.",
		asList(e.HomeLabels))
	if e.limitNow != 0 && e.DailyLimitPercent != 0 && e.limitNow != e.DailyLimitPercent {
		e.say("The limit is %d%% now. If you set that yourself, nothing happens until you set it back to %d%%.",
			e.limitNow, e.DailyLimitPercent)
	}
	if e.policy.Enrollment != nil {
		e.say("This replaces your enrollment. A limit that a poll has raised is still put back.")
	}
	e.say("\n%s\n", unseenRace)
}
