package operation

// What a role below Owner sees. A field that is not named here is dropped, so
// one that Tessie adds stays hidden. Left out on purpose: position, heading,
// speed, routes, media, the time zone, outside temperature, the charger's
// identity and electrics, schedules, presence, the odometer, ids and free text.
var (
	vehicleShape = fields("vin is_active").with("last_state", stateShape)

	stateShape = fields("vin state access_type display_name").
			with("charge_state", fields(`timestamp battery_level usable_battery_level battery_range est_battery_range
			ideal_battery_range battery_heater_on charging_state charge_limit_soc charge_limit_soc_min
			charge_limit_soc_max charge_limit_soc_std charge_energy_added charge_port_door_open charge_port_latch
			minutes_to_full_charge time_to_full_charge`)).
		with("climate_state", fields(`timestamp is_climate_on is_auto_conditioning_on is_preconditioning inside_temp
			driver_temp_setting passenger_temp_setting min_avail_temp max_avail_temp fan_status climate_keeper_mode
			defrost_mode cabin_overheat_protection cop_activation_temperature bioweapon_mode steering_wheel_heater
			seat_heater_left seat_heater_right seat_heater_rear_left seat_heater_rear_center seat_heater_rear_right
			seat_heater_third_row_left seat_heater_third_row_right seat_fan_front_left seat_fan_front_right`)).
		with("vehicle_state", fields(`timestamp locked sentry_mode valet_mode car_version df dr pf pr ft rt
			fd_window fp_window rd_window rp_window sun_roof_state
			tpms_pressure_fl tpms_pressure_fr tpms_pressure_rl tpms_pressure_rr`).
			with("speed_limit_mode", fields("active current_limit_mph min_limit_mph max_limit_mph")).
			with("software_update", fields("status version download_perc install_perc"))).
		with("vehicle_config", fields(`timestamp car_type can_accept_navigation_requests can_actuate_trunks
			has_seat_cooling motorized_charge_port`))

	// The pack's current times its voltage would tell a charger at home from a Supercharger.
	batteryShape = fields(`timestamp battery_level battery_range ideal_battery_range phantom_drain_percent
		energy_remaining lifetime_energy_used module_temp_min module_temp_max`)

	batteryHealthShape = Shape{
		"result":  fields("max_range max_ideal_range capacity"),
		"results": fields("timestamp max_range max_ideal_range capacity"),
	}

	tirePressureShape = fields(`timestamp front_left front_right rear_left rear_right
		front_left_status front_right_status rear_left_status rear_right_status`)

	alertsShape = Shape{"results": fields("timestamp name recent_fleet_count")}

	consumptionShape = fields(`last_charge_at distance_driven battery_percent_used battery_percent_used_by_driving
		rated_range_used rated_range_used_by_driving ideal_range_used ideal_range_used_by_driving
		energy_used energy_used_by_driving`)

	idleShape = Shape{"result": fields(`timestamp battery_level usable_battery_level battery_range
		est_battery_range ideal_battery_range`)}

	statesShape = Shape{"results": fields(`timestamp state charging_state version battery_level usable_battery_level
		battery_range est_battery_range ideal_battery_range is_climate_on is_preconditioning battery_heater_on
		inside_temp locked sentry_mode valet_mode df dr pf pr ft rt fd_window fp_window rd_window rp_window`)}

	drivesShape = Shape{"results": fields(`id started_at ended_at starting_battery ending_battery
		average_inside_temperature rated_range_used odometer_distance energy_used`)}

	// A charge's length, losses and cost would tell what kind of charger it was.
	chargesShape = Shape{"results": fields(`id started_at starting_battery ending_battery energy_added
		miles_added miles_added_ideal`)}

	idlesShape = Shape{"results": fields(`id started_at ended_at starting_battery ending_battery
		rated_range_used climate_fraction sentry_fraction energy_used`)}
)
